// Sums, maxima and minima: of each block, of each repeat, and of a whole tensor.
#pragma once
#include "emulation.h"

namespace vt {

inline uint32_t load_bits(const View& element, Line line) {
  return element.size == 2 ? load_scalar<uint16_t>(false, element.address, line) : load_scalar<uint32_t>(false, element.address, line);
}

inline void store_bits(const View& element, uint32_t bits, Line line) {
  element.size == 2 ? store_scalar<uint16_t>(false, element.address, bits, line) : store_scalar(false, element.address, bits, line);
}

// The last step of a whole reduction goes through the scalar unit, with flags to whatever may read the result.
inline void hand_over(const View& dst, uint32_t bits, Line line) {
  store_bits(dst, bits, line);
  fence(HardEvent::S_V, line);
  fence(HardEvent::S_MTE3, line);
}

// A reduction of a whole tensor, in levels. Each level leaves a result for each repeat in `work`: a sum, or an extreme
// and its index.
struct WholeReduction {
  void over_repeats(const View& src, const Mask& mask, int64_t repeats, int64_t stride) const {
    level(work, src, mask, repeats, stride);
    const int levels_at_least = repeats == 1 ? 0 : is_sum() ? 1 : 2;
    for (int64_t results = repeats, levels = 0; results > 1 || levels < levels_at_least; ++levels) results = next_level(results);
    fence(HardEvent::V_S, line);
    hand_over(dst, load_bits(work, line), line);
  }

  // A partial last repeat is reduced apart, and the scalar unit sets the two results side by side.
  void over_count(const View& src, int64_t count) const {
    const int64_t lanes = src.lanes(), whole = count / lanes * lanes;
    if (whole) over_repeats(src, lanes, whole / lanes, 8);
    if (count == whole) return;
    const uint32_t body = whole ? result() : 0;
    over_repeats(src[whole], count - whole, 1, 8);
    if (!whole) return;
    const uint32_t tail = result();
    store_bits(work, body, line);
    store_bits(work[1], tail, line);
    fence(HardEvent::S_V, line);
    over_repeats(work, 2, 1, 8);
  }

  // The index of the first extreme is found on the host, before `reduce` can overwrite the source with its work.
  template <class Reduce> void with_index(bool is_wanted, const View& src, const Mask& mask, int64_t count, int64_t stride, Reduce reduce) const {
    if (!is_wanted) return reduce();
    int64_t best = -1;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t lane = i % src.lanes(), at = i / src.lanes() * stride * kBlock / src.size + lane;
      if (!((lane < 64 ? mask.low : mask.high) >> lane % 64 & 1) || uint64_t(src[at].address) >= kUbBytes) continue;
      if (best < 0 || (opcode.op == Op::vcmax ? peek(src, at) > peek(src, best) : peek(src, at) < peek(src, best))) best = at;
    }
    reduce();
    hand_over(dst[1], best, line);
  }

  bool is_sum() const { return opcode.op == Op::vcadd; }
  int width() const { return is_sum() ? 1 : 2; }

  void level(View to, View from, const Mask& mask, int64_t repeats, int64_t stride) const {
    for (int64_t done = 0; done < repeats; done += kMostRepeats) {
      const VectorCall call{opcode, line, to[done * width()], from[done * stride * kBlock / from.size]};
      call.masked(true, mask, std::min(kMostRepeats, repeats - done), {0, 1, 1, stride});
    }
  }

  // Returns how many results are left.
  int64_t next_level(int64_t results) const {
    const uint64_t values = is_sum() ? ~uint64_t(0) : 0x5555555555555555;  // every second lane is an index
    const int64_t lanes = work.lanes(), whole = results * width() / lanes;
    const Mask tail(results * width() % lanes);
    vector_barrier(line);
    level(work, work, {values, values}, whole, 8);
    if (!tail.low) return whole;
    if (whole) vector_barrier(line);
    level(work[whole * width()], work[whole * lanes], {tail.low & values, tail.high & values}, 1, 8);
    return whole + 1;
  }

  // The library reads the index too, whether or not it is wanted.
  uint32_t result() const {
    fence(HardEvent::V_S, line);
    load_bits(work[1], line);
    return load_bits(dst, line);
  }

  Opcode opcode;
  View dst, work;
  Line line;
};

}  // namespace vt

namespace AscendC {

#define VT_REDUCTION_PARAMETERS int32_t dst_stride, int32_t src_block_stride, int32_t src_repeat_stride
#define VT_REDUCE(op, order) \
  vt::VectorCall{VT_OPCODE(op), line, dst, src, {}, 0, int(order)}.masked(kSetsMask, mask, repeats, {0, src_block_stride, dst_stride, src_repeat_stride})

#define VT_GROUP_CALL(Name, op) \
  VT_CALL Name(VT_TENSOR dst, VT_TENSOR src, int32_t repeats, const vt::Mask& mask, VT_REDUCTION_PARAMETERS, VT_LINE) { VT_REDUCE(op, 0); }
VT_GROUP_CALL(BlockReduceSum, vcgadd) VT_GROUP_CALL(BlockReduceMax, vcgmax) VT_GROUP_CALL(BlockReduceMin, vcgmin)
VT_GROUP_CALL(PairReduceSum, vcpadd)

VT_CALL WholeReduceSum(VT_TENSOR dst, VT_TENSOR src, const vt::Mask& mask, int32_t repeats, VT_REDUCTION_PARAMETERS, VT_LINE) { VT_REDUCE(vcadd, 0); }
VT_CALL RepeatReduceSum(VT_TENSOR dst, VT_TENSOR src, int32_t repeats, const vt::Mask& mask, int32_t, int32_t src_block_stride, int32_t dst_stride,
                        int32_t src_repeat_stride, VT_LINE) {
  VT_REDUCE(vcadd, 0);
}

#define VT_EXTREME_CALLS(Which, op)                                                                                                      \
  VT_CALL WholeReduce##Which(VT_TENSOR dst, VT_TENSOR src, const vt::Mask& mask, int32_t repeats, VT_REDUCTION_PARAMETERS,               \
                             ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, VT_LINE) {                                              \
    VT_REDUCE(op, order);                                                                                                                \
  }                                                                                                                                      \
  template <class T> void Reduce##Which(VT_ONE_SOURCE, VT_TENSOR work, int32_t count, bool with_index = false, VT_LINE) {                \
    const vt::WholeReduction whole{VT_OPCODE(op), dst, work, line};                                                                      \
    whole.with_index(with_index, src, 128, count, 8, [&] { whole.over_count(src, count); });                                             \
  }                                                                                                                                      \
  template <class T> void Reduce##Which(VT_ONE_SOURCE, VT_TENSOR work, const vt::Mask& mask, int32_t repeats, int32_t stride,            \
                                        bool with_index = false, VT_LINE) {                                                              \
    const vt::WholeReduction whole{VT_OPCODE(op), dst, work, line};                                                                      \
    whole.with_index(with_index, src, mask, repeats * src.view.lanes(), stride, [&] { whole.over_repeats(src, mask, repeats, stride); }); \
  }
VT_EXTREME_CALLS(Max, vcmax) VT_EXTREME_CALLS(Min, vcmin)

template <class T> void ReduceSum(VT_TENSOR dst, VT_TENSOR src, VT_TENSOR work, const vt::Mask& mask, int32_t repeats, int32_t stride, VT_LINE) {
  vt::WholeReduction{VT_OPCODE(vcadd), dst, work, line}.over_repeats(src, mask, repeats, stride);
}

// With a count, one instruction sums into the accumulator, and the work tensor is not used.
VT_CALL ReduceSum(VT_TENSOR dst, VT_TENSOR src, VT_TENSOR, int32_t count, VT_LINE) {
  if (!count) return;
  if (kSetsMask) set_mask_count(line), set_vector_mask(0, count, line);
  vt::VectorCall{VT_OPCODE(vcadd), line, dst, src, {}, 0, true}.repeat(1, {0, 1, 1, 8});
  vt::fence(HardEvent::V_S, line);
  vt::hand_over(dst, get_acc_val(), line);
  if (kSetsMask) set_mask_norm(line), ResetMask(line);
}

template <class T> T GetAccVal() {
  const int64_t bits = get_acc_val();
  return *reinterpret_cast<const T*>(&bits);
}
template <class T> T GetReduceRepeatSumSpr() { return GetAccVal<T>(); }

}  // namespace AscendC
