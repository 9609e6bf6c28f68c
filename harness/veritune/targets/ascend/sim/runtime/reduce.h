// The vector instructions that give less than they take: reductions and comparisons.
#pragma once
#include "banks.h"
#include "overlap.h"

namespace vt {
namespace {

bool adds(Op op) { return op == Op::vcadd || op == Op::vcgadd || op == Op::vcpadd; }
bool seeks_largest(Op op) { return op == Op::vcmax || op == Op::vcgmax; }

// Combines neighbours, rounding at each level of the tree, until `results` are left.
void combine(const Instruction& in, const float* values, Bits mask, int lanes, int results, Floats& tree) {
  const float neutral = adds(in.op) ? -0.0f : seeks_largest(in.op) ? -INFINITY : INFINITY;
  if (mask == low_bits(lanes)) each_lane(lanes, [&](int i) { tree.value[i] = values[i]; });
  else for (int i = 0; i < lanes; ++i, mask >>= 1) tree.value[i] = mask & 1 ? values[i] : neutral;
  const bool saturates = machine->chip.saturates;
  Floats next;
  for (int count = lanes / 2; count >= results; count /= 2) {
    const float* pairs = tree.value;
    if (adds(in.op)) each_lane(count, [&](int i) { next.value[i] = pairs[2 * i] + pairs[2 * i + 1]; });
    else if (seeks_largest(in.op)) each_lane(count, [&](int i) { next.value[i] = larger(pairs[2 * i], pairs[2 * i + 1]); });
    else each_lane(count, [&](int i) { next.value[i] = smaller(pairs[2 * i], pairs[2 * i + 1]); });
    if (adds(in.op)) round_floats(in.to, saturates, next, count);
    each_lane(count, [&](int i) { tree.value[i] = next.value[i]; });
  }
}

// Puts the first active lane that holds the extreme beside it, or in its place.
void add_index(const Instruction& in, const float* values, Bits mask, int lanes, float extreme, Lanes& out) {
  int index = 0;
  while (index < lanes - 1 && !((mask >> index & 1) && (values[index] == extreme || values[index] != values[index]))) ++index;
  const int size = size_of(in.to);
  if (in.mode == INDEX_VALUE) std::memcpy(out.u8 + size, out.u8, size);
  if (in.mode == ONLY_INDEX) out.u32[0] = index;
  else set_integer(in.to, out, in.mode == VALUE_INDEX, index);
}

template <class T> bool holds(int comparison, T x, T y) {
  const bool results[] = {x == y, x != y, x < y, x <= y, x > y, x >= y};
  return results[comparison];
}

Bits compare_lanes(const Instruction& in, const Lanes& a, const Lanes& b, int lanes) {
  Floats spare_a, spare_b;
  const bool floats = is_float(in.to), scalar = in.op == Op::vcmpvs;
  const float *x = floats ? as_floats(in.to, a, lanes, spare_a) : nullptr, *y = floats ? as_floats(in.to, b, lanes, spare_b) : nullptr;
  uint64_t words[2] = {};
  for (int i = 0; i < lanes; ++i) {
    const bool bit = floats ? holds<float>(in.mode, x[i], scalar ? in.scalar : y[i]) : holds<int32_t>(in.mode, a.s32[i], scalar ? in.scalar : b.s32[i]);
    words[i / 64] |= uint64_t(bit) << i % 64;
  }
  return Bits(words[1]) << 64 | words[0];
}

}  // namespace

inline void run_reduction(const Instruction& in) {
  Machine& m = *machine;
  const bool accumulates = in.op == Op::vcadd && in.mode;
  const Sweep sweep(in, lanes_of(in));
  const bool is_extreme = in.op == Op::vcmax || in.op == Op::vcmin, with_index = is_extreme && in.mode != ONLY_VALUE;
  const int size = size_of(in.to), results = is_extreme || in.op == Op::vcadd ? 1 : in.op == Op::vcpadd ? sweep.lanes / 2 : 8;
  const int result_bytes = !with_index ? size : in.mode == ONLY_INDEX ? 4 : 2 * size, group = sweep.lanes / results;
  const int64_t bytes = results * result_bytes, step = in.dst.repeat_stride * bytes;
  require_aligned(in.dst.address, std::min<int64_t>(bytes, kBlockBytes), in.op, in.line);
  require_field("output stride", in.dst.repeat_stride, 16, in.op, in.line, in.dst.address);
  if (!step && sweep.repeats > 1 && !m.chip.zero_reduction_stride)  // AKG gives a single repeat that stride
    stop("zero stride", {in.line, in.dst.address}, in.op, " has an output stride of 0, which this chip does not take");
  const Port a(sweep, in.a, in.to, kReduction);
  const Port* read = &a;
  sweep.issue(bank_cycles(sweep, nullptr, &read, 1));
  if (!accumulates) check_packed_overlap(sweep, a, in.dst.address, step, bytes);

  Lanes lanes = {}, out;
  Floats spare, tree, total = {};
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
    const Bits mask = sweep.mask_of(repeat);
    a.read(repeat, lanes);
    const float* values = as_floats(in.to, lanes, sweep.lanes, spare);
    combine(in, values, mask, sweep.lanes, results, tree);
    const float extreme = tree.value[0];
    total.value[0] += tree.value[0];
    if (accumulates) continue;
    store_floats(in.to, m.chip.saturates, tree, results, out);
    if (with_index) add_index(in, values, mask, sweep.lanes, extreme, out);
    // A group with no active lane leaves its result as it was.
    const int at_once = mask == low_bits(sweep.lanes) ? results : 1;
    for (int i = 0; i < results; i += at_once) {
      if (!(mask >> i * group & low_bits(group))) continue;
      uint8_t* to = m.access(PIPE_V, in.dst.address + repeat * step + i * size, at_once * result_bytes, true, in.line);
      std::memcpy(to, out.u8 + i * size, at_once * result_bytes);
    }
  }
  a.touch(false);
  if (!accumulates) return;
  store_floats(in.to, false, total, 1, out);
  m.registers.results[kAccumulator] = size == 2 ? out.u16[0] : out.u32[0];
}

// A comparison ignores the mask.
inline void run_comparison(const Instruction& in) {
  Machine& m = *machine;
  const bool to_register = in.op == Op::vcmp;
  Sweep sweep(in, lanes_of(in), m.registers.counting ? Sweep::kMasked : Sweep::kUnmasked);
  sweep.mask = sweep.last_mask = low_bits(sweep.lanes);
  const StrideBits bits = in.op == Op::vcmpvs ? one_source() : kTwoSources;
  const Port a(sweep, in.a, in.to, bits), b(sweep, in.op == Op::vcmpvs ? in.a : in.b, in.to, bits);
  const Port* read[] = {&a, &b};
  const int sources = in.op == Op::vcmpvs ? 1 : 2, bytes = sweep.lanes / 8;
  if (!to_register) require_aligned(in.dst.address, kBlockBytes, in.op, in.line);
  sweep.issue(bank_cycles(sweep, nullptr, read, sources));
  uint8_t* to = to_register ? nullptr : m.access(PIPE_V, in.dst.address, sweep.repeats * bytes, true, in.line);
  for (int i = 0; i < sources && to; ++i) {
    read[i]->touch(false);
    check_packed_overlap(sweep, *read[i], in.dst.address, bytes, bytes);
  }
  if (to_register) {  // only the bits of active lanes reach the vsel that follows, so only those lanes can race
    const Sweep active(in, sweep.lanes);
    for (const Operand& source : {in.a, in.b}) Port(active, source, in.to, bits).touch(false);
  }
  Lanes first, second;
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
    a.read(repeat, first);
    b.read(repeat, second);
    const Bits result = compare_lanes(in, first, second, sweep.lanes);
    std::memcpy(to ? static_cast<void*>(to + repeat * bytes) : &m.registers.compare_mask, &result, bytes);
  }
}

}  // namespace vt
