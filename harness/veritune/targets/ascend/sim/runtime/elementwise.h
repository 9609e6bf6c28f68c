// The vector instructions that work lane by lane.
#pragma once
#include <optional>

#include "banks.h"
#include "overlap.h"

namespace vt {
namespace {

// One repeat of an instruction: `dst` = f(a, b, dst) on the first `count` lanes.
struct Repeat {
  const Instruction& in;
  int count;
  bool saturates;
  Lanes a = {}, b = {}, dst = {};
};

[[noreturn]] void not_simulated(const Instruction& in, const char* form) { stop("not simulated", {in.line}, in.op, " ", form); }

bool reads_output(Op op) { return op == Op::vmadd || op == Op::vmaddrelu || op == Op::vmla || op == Op::vaxpy; }

int source_count(const Instruction& in) {
  if (in.op == Op::vector_dup) return 0;
  return in.op < Op::vsel || (in.op == Op::vsel && in.mode != kTensorOrScalar) ? 2 : 1;
}

#define LANES(result) each_lane(r.count, [&](int i) { out.value[i] = result; })

void compute_floats(Repeat& r) {
  const Op op = r.in.op;
  const Type type = r.in.to;
  Floats spare_a, spare_b, spare_dst, out;
  const float* a = as_floats(type, r.a, r.count, spare_a);
  const float* b = op < Op::vsel ? as_floats(type, r.b, r.count, spare_b) : nullptr;
  const float* d = reads_output(op) ? as_floats(type, r.dst, r.count, spare_dst) : nullptr;
  const float s = r.in.scalar;
  switch (op) {
    case Op::vadd: LANES(a[i] + b[i]); break;
    case Op::vsub: LANES(a[i] - b[i]); break;
    case Op::vaddrelu: LANES(larger(a[i] + b[i], 0)); break;
    case Op::vsubrelu: LANES(larger(a[i] - b[i], 0)); break;
    case Op::vmla:
    case Op::vmul: LANES(a[i] * b[i]); break;
    case Op::vdiv: LANES(a[i] / b[i]); break;
    case Op::vmax: LANES(larger(a[i], b[i])); break;
    case Op::vmin: LANES(smaller(a[i], b[i])); break;
    case Op::vmadd:
    case Op::vmaddrelu: LANES(a[i] * d[i]); break;
    case Op::vexp: LANES(std::exp(a[i])); break;
    case Op::vln: LANES(std::log(a[i])); break;
    case Op::vrec: LANES(estimate_reciprocal(a[i])); break;
    case Op::vrsqrt: LANES(estimate_reciprocal_root(a[i])); break;
    case Op::vsqrt: LANES(std::sqrt(a[i])); break;
    case Op::vabs: LANES(std::abs(a[i])); break;
    case Op::vrelu: LANES(larger(a[i], 0)); break;
    case Op::vlrelu: LANES(a[i] < 0 ? a[i] * s : a[i]); break;
    case Op::vadds: LANES(a[i] + s); break;
    case Op::vaxpy:
    case Op::vmuls: LANES(a[i] * s); break;
    case Op::vmaxs: LANES(larger(a[i], s)); break;
    case Op::vmins: LANES(smaller(a[i], s)); break;
    default: not_simulated(r.in, "on floats");
  }
  if (d) {  // the product is rounded before the sum, as in the manual's examples
    round_floats(type, r.saturates, out, r.count);
    const float* addend = op == Op::vmadd || op == Op::vmaddrelu ? b : d;
    LANES(out.value[i] + addend[i]);
    if (op == Op::vmaddrelu) LANES(larger(out.value[i], 0));
  }
  store_floats(type, r.saturates, out, r.count, r.dst);
}

#define INTEGERS(result)                                                   \
  return each_lane(r.count, [&](int i) {                                   \
    [[maybe_unused]] const int64_t a = first[i], b = second[i];            \
    out[i] = T(result);                                                    \
  })

template <class T> void compute_integers(const Repeat& r, const T* first, const T* second, T* out) {
  const int64_t s = r.in.scalar, shift = std::clamp<int64_t>(s, 0, 32);
  const int64_t half_step = r.in.mode && std::is_signed_v<T> ? int64_t(1) << shift >> 1 : 0;
  switch (r.in.op) {
    case Op::vadd: INTEGERS(a + b);
    case Op::vsub: INTEGERS(a - b);
    case Op::vaddrelu: INTEGERS(std::max<int64_t>(a + b, 0));
    case Op::vsubrelu: INTEGERS(std::max<int64_t>(a - b, 0));
    case Op::vmul: INTEGERS(a * b);
    case Op::vmax: INTEGERS(std::max(a, b));
    case Op::vmin: INTEGERS(std::min(a, b));
    case Op::vand: INTEGERS(a & b);
    case Op::vor: INTEGERS(a | b);
    case Op::vnot: INTEGERS(~a);
    case Op::vrelu: INTEGERS(std::max<int64_t>(a, 0));
    case Op::vadds: INTEGERS(a + s);
    case Op::vmuls: INTEGERS(a * s);
    case Op::vmaxs: INTEGERS(std::max(a, s));
    case Op::vmins: INTEGERS(std::min(a, s));
    case Op::vshl: INTEGERS(uint64_t(a) << shift);
    case Op::vshr: INTEGERS((a + half_step) >> shift);
    default: not_simulated(r.in, "on integers");
  }
}

void compute(Repeat& r) {
  switch (r.in.to) {
    case Type::int16: return compute_integers(r, r.a.s16, r.b.s16, r.dst.s16);
    case Type::uint16: return compute_integers(r, r.a.u16, r.b.u16, r.dst.u16);
    case Type::int32: return compute_integers(r, r.a.s32, r.b.s32, r.dst.s32);
    case Type::uint32: return compute_integers(r, r.a.u32, r.b.u32, r.dst.u32);
    default: return compute_floats(r);
  }
}

void convert(Repeat& r) {
  const Instruction& in = r.in;
  Floats spare, out;
  const float* a = is_float(in.from) ? as_floats(in.from, r.a, r.count, spare) : nullptr;
  const auto exact = [&](int i) { return a ? a[i] : (long double)integer_at(in.from, r.a, i) * in.scalar; };
  if (!is_float(in.to)) {
    for (int i = 0; i < r.count; ++i) set_integer(in.to, r.dst, i, clamp_to_integer(in.to, round_to_whole(exact(i), in.mode)));
    return;
  }
  if (in.to == in.from) LANES(round_to_whole(a[i], in.mode));
  else if (a && in.mode == kNearestEven) LANES(a[i]);
  else if (in.from == Type::int32 && in.to == Type::float32 && in.mode == kNearestEven) LANES(r.a.s32[i]);
  else LANES(round_to_float(in.to, exact(i), in.mode));
  store_floats(in.to, r.saturates, out, r.count, r.dst);
}

void fill(Repeat& r) {
  Floats out;
  if (!is_float(r.in.to)) return each_lane(r.count, [&](int i) { set_integer(r.in.to, r.dst, i, r.in.scalar); });
  LANES(r.in.scalar);
  store_floats(r.in.to, false, out, r.count, r.dst);
}

// Mode 0 selects by the compare mask. Mode 1 finds its bits at `b` and the other value in the compare mask, and
// mode 2 finds the address of its bits there.
void select(Repeat& r, int lanes, int64_t repeat) {
  const Instruction& in = r.in;
  const Bits held = machine->registers.compare_mask;
  Bits bits = held;
  if (in.mode != kByRegister) {
    const int64_t start = in.mode == kTensorOrScalar ? in.b.address : uint32_t(held);
    require_aligned(start, kBlockBytes, in.op, in.line);
    std::memcpy(&bits, machine->access(PIPE_V, start + repeat * lanes / 8, lanes / 8, false, in.line), lanes / 8);
  }
  const bool scalar = in.mode == kTensorOrScalar;
  const uint64_t words[] = {uint64_t(bits), uint64_t(bits >> 64)};
  if (lanes == 64) each_lane(r.count, [&](int i) { r.dst.u32[i] = words[0] >> i & 1 ? r.a.u32[i] : scalar ? uint32_t(held) : r.b.u32[i]; });
  else each_lane(r.count, [&](int i) { r.dst.u16[i] = words[i / 64] >> i % 64 & 1 ? r.a.u16[i] : scalar ? uint16_t(held) : r.b.u16[i]; });
}

void require_known_form(const Instruction& in) {
  if ((in.op == Op::vmaxs || in.op == Op::vmins) && in.mode) not_simulated(in, "with a stride mode");
  if (in.op == Op::vsel && (in.mode < kByRegister || in.mode > kTensorOrTensor)) not_simulated(in, "with a mode other than 0, 1 or 2");
}

}  // namespace

inline void run_elementwise(const Instruction& in) {
  require_known_form(in);
  const Sweep sweep(in, lanes_of(in));
  const StrideBits bits = in.op <= Op::vsel ? kTwoSources : one_source();
  const int sources = source_count(in);
  const Port dst(sweep, in.dst, in.to, bits);
  std::optional<Port> a, b;
  const Port* read[3];
  int reads = 0;
  if (sources > 0) read[reads++] = &a.emplace(sweep, in.a, in.from, bits);
  if (sources > 1) read[reads++] = &b.emplace(sweep, in.b, in.from, bits);
  if (reads_output(in.op)) read[reads++] = &dst;
  require_output_stride(sweep, dst);
  sweep.issue(bank_cycles(sweep, &dst, read, reads));
  machine->hazards.works_in_place = std::any_of(read, read + reads, [&](auto port) { return port->first_block == dst.first_block; });
  dst.touch(true);
  for (int i = 0; i < reads; ++i) {
    read[i]->touch(false);
    const bool may_accumulate = i == 1 && in.op <= Op::vmin && !(in.b.repeat_stride && in.dst.repeat_stride);
    check_overlap(sweep, dst, *read[i], may_accumulate);
  }

  Repeat r{in, sweep.used(), bool(machine->chip.saturates)};
  if (in.op == Op::vector_dup) fill(r);
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
    if (a) a->read(repeat, in.op == Op::vcopy ? r.dst : r.a);
    if (b) b->read(repeat, r.b);
    if (reads_output(in.op)) dst.read(repeat, r.dst);
    if (in.op == Op::vconv) convert(r);
    else if (in.op == Op::vsel) select(r, sweep.lanes, repeat);
    else if (in.op != Op::vector_dup && in.op != Op::vcopy) compute(r);
    dst.write(repeat, r.dst);
  }
}

}  // namespace vt
