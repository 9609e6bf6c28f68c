// The vector unit. A repeat covers 256 bytes of its widest operand, and reads all its sources before it writes.
#include <cmath>
#include <limits>
#include <numeric>

#include "machine.h"

namespace vt {
namespace {

constexpr int kRepeatBytes = 256;
constexpr int kMaxLanes = 128;

template <class T> using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, float>;

// One operand of one instruction: moves a repeat's active lanes between UB and an array.
template <class T> class Port {
 public:
  Port(const Instruction& instruction, const Operand& operand, int lanes) : in_(instruction), operand_(operand) {
    require_aligned(operand.address, kBlockBytes, in_.op, in_.line);
    require_field("block stride", operand.block_stride, 65536, in_.op, in_.line, operand.address);
    require_field("repeat stride", operand.repeat_stride, 256, in_.op, in_.line, operand.address);
    for (int lane = 0; lane < lanes; ++lane)
      if (machine->mask[lane]) bytes_[lane / kPerBlock] |= ((1u << sizeof(T)) - 1) << (lane % kPerBlock * sizeof(T));
  }

  void read(int64_t repeat) {
    for (int block = 0; block < 8; ++block)
      if (bytes_[block]) std::memcpy(lanes + block * kPerBlock, locate(repeat, block, false), kBlockBytes);
  }

  void write(int64_t repeat) {
    for (int block = 0; block < 8; ++block) {
      if (!bytes_[block]) continue;
      uint8_t* to = locate(repeat, block, true);
      if (bytes_[block] == ~0u) std::memcpy(to, lanes + block * kPerBlock, kBlockBytes);
      for (int lane = 0; lane < kPerBlock && bytes_[block] != ~0u; ++lane)
        if (bytes_[block] >> (lane * sizeof(T)) & 1) std::memcpy(to + lane * sizeof(T), lanes + block * kPerBlock + lane, sizeof(T));
    }
  }

  // The cycles that a repeat needs when its blocks fall into the same groups of banks.
  double bank_cycles() const {
    const int64_t groups = machine->cycles.costs.bank_groups;
    const int64_t blocks = 8 - std::count(bytes_, bytes_ + 8, 0u), reached = groups / std::gcd(groups, operand_.block_stride);
    return operand_.block_stride ? (blocks + reached - 1) / reached : 1;
  }

  static constexpr int kPerBlock = kBlockBytes / sizeof(T);
  T lanes[kMaxLanes] = {};

 private:
  uint8_t* locate(int64_t repeat, int block, bool write) {
    Machine& m = *machine;
    const int64_t address = operand_.address + (repeat * operand_.repeat_stride + block * operand_.block_stride) * kBlockBytes;
    m.require_in_ub(address, kBlockBytes, in_.line, operand_.address);
    if (m.launch.analyse) m.hazards.touch(PIPE_V, address, bytes_[block], write, in_.line);
    return m.ub.data() + address;
  }

  const Instruction& in_;
  Operand operand_;
  uint32_t bytes_[8] = {};
};

void issue(const Instruction& in, int lanes, double bank_cycles) {
  Machine& m = *machine;
  require_field("repeat", in.repeat, 256, in.op, in.line, in.op == Op::vcmp ? in.a.address : in.dst.address);
  ++m.counts.vector_instructions;
  m.counts.repeats += in.repeat;
  const Costs& costs = m.cycles.costs;
  const double per_repeat = std::max(costs.per_repeat[int(in.op)][lanes > 64], bank_cycles);
  m.issue(PIPE_V, std::max(costs.vector_minimum, in.repeat * per_repeat), costs.vector_latency, in.op, in.line);
}

int last_active_lane(int lanes) {
  while (lanes && !machine->mask[lanes - 1]) --lanes;
  return lanes;
}

// dst = f(a, b, dst, lane), reading the first `kSources` of a and b.
template <int kSources, class To, class From, class F> void elementwise(const Instruction& in, F f, bool reads_dst = false) {
  constexpr int kLanes = kRepeatBytes / std::max({sizeof(To), sizeof(From), size_t(2)});
  Operand target = in.dst;
  target.block_stride = target.block_stride ? target.block_stride : 1;  // as in AKG's own simulator
  Port<To> dst(in, target, kLanes);
  Port<From> a(in, in.a, kSources > 0 ? kLanes : 0), b(in, in.b, kSources > 1 ? kLanes : 0);
  issue(in, kLanes, std::max({dst.bank_cycles(), a.bank_cycles(), b.bank_cycles()}));
  const int used = last_active_lane(kLanes);
  for (int64_t repeat = 0; repeat < in.repeat; ++repeat) {
    if (kSources > 0) a.read(repeat);
    if (kSources > 1) b.read(repeat);
    if (reads_dst) dst.read(repeat);
    for (int i = 0; i < used; ++i) dst.lanes[i] = To(f(Wide<From>(a.lanes[i]), Wide<From>(b.lanes[i]), Wide<To>(dst.lanes[i]), i));
    dst.write(repeat);
  }
}

// Reduces groups of `group` lanes, and writes the results side by side. `unit` is the output's stride in elements.
template <class T, class F> void reduce(const Instruction& in, int group, int unit, bool with_index, F f) {
  constexpr int kLanes = kRepeatBytes / sizeof(T);
  Machine& m = *machine;
  require_aligned(in.dst.address, sizeof(T), in.op, in.line);
  require_field("output stride", in.dst.repeat_stride, 65536, in.op, in.line, in.dst.address);
  Port<T> a(in, in.a, kLanes);
  issue(in, kLanes, a.bank_cycles());
  for (int64_t repeat = 0; repeat < in.repeat; ++repeat) {
    a.read(repeat);
    for (int first = 0; first < kLanes; first += group) {
      T tree[kLanes];
      int count = 0;
      for (int lane = first; lane < first + group; ++lane)
        if (m.mask[lane]) tree[count++] = a.lanes[lane];
      if (!count) continue;
      for (int step = 1; step < count; step *= 2)
        for (int i = 0; i + step < count; i += 2 * step) tree[i] = T(f(Wide<T>(tree[i]), Wide<T>(tree[i + step])));
      const int64_t address = in.dst.address + (repeat * in.dst.repeat_stride * unit + first / group) * sizeof(T);
      uint8_t* to = m.access(PIPE_V, address, sizeof(T) * (1 + with_index), true, in.line);
      std::memcpy(to, tree, sizeof(T));
      uint32_t lane = 0;
      while (with_index && lane < kLanes - 1 && !(m.mask[lane] && a.lanes[lane] == tree[0])) ++lane;
      if (with_index) std::memcpy(to + sizeof(T), &lane, sizeof(T));
    }
  }
}

template <class T> void compare(const Instruction& in) {
  constexpr int kLanes = kRepeatBytes / std::max(sizeof(T), size_t(2));
  Machine& m = *machine;
  Port<T> a(in, in.a, kLanes), b(in, in.b, kLanes);
  issue(in, kLanes, std::max(a.bank_cycles(), b.bank_cycles()));
  for (int64_t repeat = 0; repeat < in.repeat; ++repeat) {
    a.read(repeat);
    b.read(repeat);
    std::bitset<128> bits;
    for (int i = 0; i < kLanes; ++i) {
      const Wide<T> x = a.lanes[i], y = b.lanes[i];
      const bool results[] = {x == y, x != y, x < y, x <= y, x > y, x >= y};
      bits[i] = m.mask[i] && results[in.mode];
    }
    if (in.op == Op::vcmp) m.compare_mask = bits;
    else std::memcpy(m.access(PIPE_V, in.dst.address + repeat * kLanes / 8, kLanes / 8, true, in.line), &bits, kLanes / 8);
  }
}

void transpose(const Instruction& in) {
  for (int64_t address : {in.dst.address, in.a.address}) require_aligned(address, kBlockBytes, in.op, in.line);
  issue(in, kMaxLanes, 1);
  uint16_t from[16][16], to[16][16];
  std::memcpy(from, machine->access(PIPE_V, in.a.address, sizeof from, false, in.line), sizeof from);
  for (int i = 0; i < 16; ++i)
    for (int j = 0; j < 16; ++j) to[i][j] = from[j][i];
  std::memcpy(machine->access(PIPE_V, in.dst.address, sizeof to, true, in.line), to, sizeof to);
}

void move_compare_mask(const Instruction& in) {
  issue(in, kMaxLanes, 1);
  void* stored = machine->access(PIPE_V, in.mode ? in.dst.address : in.a.address, 16, in.mode, in.line);
  void* held = &machine->compare_mask;
  std::memcpy(in.mode ? stored : held, in.mode ? held : stored, 16);
}

// Conversions to integers saturate, and turn NaN into 0.
template <class To, class From> void convert(const Instruction& in) {
  elementwise<1, To, From>(in, [&](auto x, auto, auto, int) {
    if constexpr (std::is_integral_v<To>) {
      const double v = x, rounded[] = {std::nearbyint(v), std::round(v), std::floor(v), std::ceil(v), std::trunc(v)};
      return std::isnan(v) ? 0 : std::clamp<double>(rounded[in.mode], std::numeric_limits<To>::min(), std::numeric_limits<To>::max());
    } else if constexpr (std::is_same_v<To, half> && std::is_same_v<From, int32_t>) {
      return float(x * in.scalar);
    } else {
      return float(x);
    }
  });
}

void convert(const Instruction& in) {
  const bool from_half = in.from == Type::f16;
  switch (in.to) {
    case Type::f32: return from_half ? convert<float, half>(in) : convert<float, int32_t>(in);
    case Type::s32: return from_half ? convert<int32_t, half>(in) : convert<int32_t, float>(in);
    case Type::s8: return convert<int8_t, half>(in);
    case Type::u8: return convert<uint8_t, half>(in);
    default: break;
  }
  switch (in.from) {
    case Type::f32: return convert<half, float>(in);
    case Type::s32: return convert<half, int32_t>(in);
    case Type::s8: return convert<half, int8_t>(in);
    default: return convert<half, uint8_t>(in);
  }
}

#define CASE(op, sources, result, ...) \
  case Op::op: return elementwise<sources, T, T>(in, [&](W a, W b, W d, int lane) -> W { return result; }, ##__VA_ARGS__)

template <class T> void execute(const Instruction& in) {
  using W = Wide<T>;
  constexpr int kLanes = kRepeatBytes / sizeof(T), kPerBlock = kBlockBytes / sizeof(T);
  const W s = W(in.scalar);
  const auto add = [](W a, W b) { return a + b; };
  const auto larger = [](W a, W b) { return a < b || b != b ? b : a; };
  const auto smaller = [](W a, W b) { return b < a || b != b ? b : a; };
  if (in.op == Op::vector_dup) return elementwise<0, T, T>(in, [&](W, W, W, int) { return s; });
  if constexpr (!std::is_same_v<T, uint16_t>) switch (in.op) {
    CASE(vadd, 2, a + b);
    CASE(vsub, 2, a - b);
    CASE(vmul, 2, a * b);
    CASE(vmax, 2, larger(a, b));
    CASE(vmin, 2, smaller(a, b));
    default: break;
  }
  if constexpr (std::is_same_v<T, uint16_t>) switch (in.op) {
    CASE(vand, 2, a & b);
    CASE(vor, 2, a | b);
    CASE(vnot, 1, ~a);
    default: break;
  }
  if constexpr (!std::is_integral_v<T>) switch (in.op) {
    CASE(vdiv, 2, a / b);
    CASE(vmadd, 2, a * d + b, true);
    CASE(vmaddrelu, 2, larger(a * d + b, 0), true);
    CASE(vmla, 2, a * b + d, true);
    CASE(vsel, 2, machine->compare_mask[lane] ? a : b);
    CASE(vexp, 1, std::exp(a));
    CASE(vln, 1, std::log(a));
    CASE(vrec, 1, 1 / a);
    CASE(vrsqrt, 1, 1 / std::sqrt(a));
    CASE(vsqrt, 1, std::sqrt(a));
    CASE(vabs, 1, std::abs(a));
    CASE(vrelu, 1, larger(a, 0));
    CASE(vadds, 1, a + s);
    CASE(vmuls, 1, a * s);
    CASE(vmaxs, 1, larger(a, s));
    CASE(vmins, 1, smaller(a, s));
    CASE(vaxpy, 1, a * s + d, true);
    case Op::vcadd: return reduce<T>(in, kLanes, 1, false, add);
    case Op::vcmax: return reduce<T>(in, kLanes, 2, true, larger);
    case Op::vcmin: return reduce<T>(in, kLanes, 2, true, smaller);
    case Op::vcgadd: return reduce<T>(in, kPerBlock, 8, false, add);
    case Op::vcgmax: return reduce<T>(in, kPerBlock, 8, false, larger);
    case Op::vcgmin: return reduce<T>(in, kPerBlock, 8, false, smaller);
    case Op::vcpadd: return reduce<T>(in, 2, kLanes / 2, false, add);
    case Op::vcmp:
    case Op::vcmpv: return compare<T>(in);
    default: break;
  }
  throw Fault{"unsupported type", text(kOpNames[int(in.op)], " does not take operands of this type"), in.line, in.dst.address};
}

}  // namespace
}  // namespace vt

void vt_vector(const vt::Instruction& in) {
  using namespace vt;
  if (in.op == Op::vconv) return convert(in);
  if (in.op == Op::vtranspose) return transpose(in);
  if (in.op == Op::cmpmask) return move_compare_mask(in);
  switch (in.to) {
    case Type::f16: return execute<half>(in);
    case Type::f32: return execute<float>(in);
    case Type::s32: return execute<int32_t>(in);
    case Type::s16:
    case Type::u16: return execute<uint16_t>(in);
    default: throw Fault{"unsupported type", text(kOpNames[int(in.op)], " does not take 8-bit operands"), in.line, in.dst.address};
  }
}
