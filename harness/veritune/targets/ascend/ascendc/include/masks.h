// How a call becomes a vector instruction: by a count of elements, or by a mask, repeats and strides.
#pragma once
#include "queues.h"

namespace vt {

// A call's mask: the number of leading lanes, or two words of bits with the low one first.
struct Mask {
  template <class Count, class = std::enable_if_t<std::is_convertible_v<Count, int64_t>>>
  Mask(Count lanes) : low(low_bits(lanes)), high(low_bits(int64_t(lanes) - 64)) {}
  Mask(const uint64_t* words) : low(words[0]), high(words[1]) {}
  Mask(uint64_t low, uint64_t high) : low(low), high(high) {}

  static uint64_t low_bits(int64_t count) { return count >= 64 ? ~uint64_t(0) : count > 0 ? (uint64_t(1) << count) - 1 : 0; }
  void set(Line line) const { vt_mask(high, low, int(line)); }

  uint64_t low, high;
};

// While this lives, the mask is a number of elements, and the hardware works out the repeats.
struct CountingMask {
  CountingMask(uint32_t count, Line line) : line(line) {
    set_mask_count(line);
    set_vector_mask(0, count, line);
  }
  ~CountingMask() {
    set_mask_norm(line);
    Mask(128).set(line);
  }
  const Line line;
};

// An instruction, with a bit for each type that the chip takes.
struct Opcode {
  Op op;
  unsigned types;
  const char* name;
};
#define VT_OPCODE(op) vt::Opcode{vt::Op::op, vt::types_of_##op, #op}

// A vector instruction that lacks only its extent.
struct VectorCall {
  // The type is checked only now, since a template's branch for another type must still compile.
  void repeat(int64_t repeats, const Strides& strides) const {
    static constexpr const char* kTypes[] = {"half", "bfloat16_t", "float", "int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t"};
    if (!(opcode.types >> int(a.type) & 1))
      fail("not on this chip", Message("this call is a %s, which does not take %s; Cast first", opcode.name, kTypes[int(a.type)]), line);
    vt_vector({opcode.op, int(line), opcode.op == Op::vconv ? dst.type : a.type, a.type, repeats, {dst.address, strides.dst_block, strides.dst_repeat},
               {a.address, strides.a_block, strides.a_repeat}, {b.address, strides.b_block, strides.b_repeat}, scalar, mode});
  }

  void masked(bool sets_mask, const Mask& mask, int64_t repeats, const Strides& strides) const {
    if (sets_mask) mask.set(line);
    repeat(repeats, strides);
  }

  // For a counting mask that is already set. A repeat covers 256 bytes of the wider operand.
  void contiguous() const {
    const int widest = std::max(dst.size, a.size);
    repeat(1, {1, 1, 8 * dst.size / widest, 8 * a.size / widest});
  }

  void counted(uint32_t count, bool sets_mask = true) const {
    if (!sets_mask) return contiguous();
    for (const View* operand : {&dst, &a}) operand->expect_room(int64_t(count) * operand->size, line);
    const CountingMask mask(count, line);
    contiguous();
  }

  Opcode opcode;
  Line line;
  View dst, a, b = {};
  double scalar = 0;
  int mode = 0;
};

inline VectorCall fill(const View& dst, double value, Line line) { return {VT_OPCODE(vector_dup), line, dst, dst, {}, value}; }

}  // namespace vt

namespace AscendC {

inline void SetMaskCount(VT_LINE) { set_mask_count(line); }
inline void SetMaskNorm(VT_LINE) { set_mask_norm(line); }
inline void ResetMask(VT_LINE) { vt::Mask(128).set(line); }
template <class T, MaskMode = MaskMode::NORMAL> void SetVectorMask(uint64_t high, uint64_t low, VT_LINE) { set_vector_mask(high, low, line); }
template <class T, MaskMode kMode = MaskMode::NORMAL> void SetVectorMask(int32_t lanes, VT_LINE) {
  (kMode == MaskMode::COUNTER ? vt::Mask(lanes, 0) : vt::Mask(lanes)).set(line);
}

// Internal to Huawei's library, but its own kernels call it.
struct AscendCUtils {
  template <class T, bool kSets = true> static void SetMask(uint64_t high, uint64_t low, VT_LINE) { if (kSets) set_vector_mask(high, low, line); }
  template <class T, bool kSets = true> static void SetMask(int32_t lanes, VT_LINE) { if (kSets) vt::Mask(lanes).set(line); }
  template <class T> static void SetMaskCount(VT_LINE) { set_mask_count(line); }
  template <class T> static void SetMaskNorm(VT_LINE) { set_mask_norm(line); }
  static void ResetMask(VT_LINE) { AscendC::ResetMask(line); }
  static void SetOverflow(uint64_t) {}
};

}  // namespace AscendC

// The parameters that most calls share. A body uses the names that they declare, and the `line` of VT_LINE.
#define VT_CALL template <class T, bool kSetsMask = true> void
#define VT_MIXED_CALL template <class T, class U, bool kSetsMask = true> void
#define VT_TENSOR const LocalTensor<T>&
#define VT_ONE_SOURCE VT_TENSOR dst, VT_TENSOR src
#define VT_TWO_SOURCES VT_TENSOR dst, VT_TENSOR src, VT_TENSOR other
#define VT_SCALAR_SECOND VT_TENSOR dst, VT_TENSOR src, vt::Same<T> scalar
#define VT_REPEATS const vt::Mask& mask, uint8_t repeats
