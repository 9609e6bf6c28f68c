// The calls that are one instruction, lane by lane.
#pragma once
#include "masks.h"

namespace vt {

// On the device, a Cast that the chip lacks does nothing, silently.
inline VectorCall conversion(const View& dst, const View& src, AscendC::RoundMode mode, Line line) {
  struct Conversion {
    Type from, to;
    char last_letter;
    Rounding rounding;
  };
#define VT_LIST_CONVERSION(name, From, To, rounding) {TypeOf<From>::id, TypeOf<To>::id, #name[sizeof #name - 2], rounding},
  static constexpr Conversion kConversions[] = {VT_CONVERSIONS(VT_LIST_CONVERSION)};
  constexpr Opcode kConvert{Op::vconv, ~0u, "vconv"};
  if (src.type == Type::int32 && dst.type == Type::float16) return {kConvert, line, dst, src, {}, vt_dequantise_scale};
  const char suffix = "_rfcazo"[int(mode)];
  bool has_types = false;
  for (const Conversion& known : kConversions) {
    if (known.from != src.type || known.to != dst.type) continue;
    has_types = true;
    if (suffix == (known.last_letter <= '9' ? '_' : known.last_letter)) return {kConvert, line, dst, src, {}, 1, known.rounding};
  }
  fail("not on this chip", has_types ? "Cast does not take this RoundMode between these types" : "no Cast joins these two types; go through half or float", line);
}

// These add to their output, which on the device may be wider than their sources.
inline VectorCall accumulation(const Opcode& opcode, const View& dst, const View& a, const View& b, double scalar, Line line) {
  if (dst.type != a.type) fail("not simulated", Message("%s into a wider type", opcode.name), line);
  return {opcode, line, dst, a, b, scalar};
}

}  // namespace vt

namespace AscendC {

// Each macro here defines a call's two forms: for a count of elements, and for a mask, repeats and strides.
#define VT_UNARY_CALL(Name, op)                                                                                       \
  VT_CALL Name(VT_ONE_SOURCE, int32_t count, VT_LINE) { vt::VectorCall{VT_OPCODE(op), line, dst, src}.counted(count); } \
  VT_CALL Name(VT_ONE_SOURCE, VT_REPEATS, const UnaryRepeatParams& strides, VT_LINE) {                                \
    vt::VectorCall{VT_OPCODE(op), line, dst, src}.masked(kSetsMask, mask, repeats, strides);                          \
  }
VT_UNARY_CALL(Exp, vexp) VT_UNARY_CALL(Ln, vln) VT_UNARY_CALL(Abs, vabs) VT_UNARY_CALL(Relu, vrelu) VT_UNARY_CALL(Not, vnot)
VT_UNARY_CALL(Sqrt, vsqrt) VT_UNARY_CALL(Rsqrt, vrsqrt) VT_UNARY_CALL(Reciprocal, vrec)

#define VT_BINARY_CALL(Name, op)                                                                                              \
  VT_CALL Name(VT_TWO_SOURCES, int32_t count, VT_LINE) { vt::VectorCall{VT_OPCODE(op), line, dst, src, other}.counted(count); } \
  VT_CALL Name(VT_TWO_SOURCES, VT_REPEATS, const BinaryRepeatParams& strides, VT_LINE) {                                      \
    vt::VectorCall{VT_OPCODE(op), line, dst, src, other}.masked(kSetsMask, mask, repeats, strides);                           \
  }
VT_BINARY_CALL(Add, vadd) VT_BINARY_CALL(Sub, vsub) VT_BINARY_CALL(Mul, vmul) VT_BINARY_CALL(Div, vdiv)
VT_BINARY_CALL(Max, vmax) VT_BINARY_CALL(Min, vmin)
VT_BINARY_CALL(AddRelu, vaddrelu) VT_BINARY_CALL(SubRelu, vsubrelu)
VT_BINARY_CALL(FusedMulAdd, vmadd) VT_BINARY_CALL(FusedMulAddRelu, vmaddrelu) VT_BINARY_CALL(MulAddRelu, vmaddrelu)

// Whatever the tensors' type, these count lanes of 16 bits.
#define VT_BITWISE_CALL(Name, op)                                                                                                \
  VT_CALL Name(VT_TWO_SOURCES, int32_t count, VT_LINE) {                                                                         \
    vt::VectorCall{VT_OPCODE(op), line, dst.view.template as<int16_t>(), src.view.template as<int16_t>(), other}.counted(count); \
  }                                                                                                                              \
  VT_CALL Name(VT_TWO_SOURCES, VT_REPEATS, const BinaryRepeatParams& strides, VT_LINE) {                                         \
    vt::VectorCall{VT_OPCODE(op), line, dst, src, other}.masked(kSetsMask, mask, repeats, strides);                              \
  }
VT_BITWISE_CALL(And, vand) VT_BITWISE_CALL(Or, vor)

// Only these can be told to keep the mask in the form with a count too.
#define VT_SCALAR_CALL(Name, op)                                                                                 \
  VT_CALL Name(VT_SCALAR_SECOND, int32_t count, VT_LINE) {                                                       \
    vt::VectorCall{VT_OPCODE(op), line, dst, src, {}, double(scalar)}.counted(count, kSetsMask);                 \
  }                                                                                                              \
  VT_CALL Name(VT_SCALAR_SECOND, VT_REPEATS, const UnaryRepeatParams& strides, VT_LINE) {                        \
    vt::VectorCall{VT_OPCODE(op), line, dst, src, {}, double(scalar)}.masked(kSetsMask, mask, repeats, strides); \
  }
VT_SCALAR_CALL(Adds, vadds) VT_SCALAR_CALL(Muls, vmuls) VT_SCALAR_CALL(Maxs, vmaxs) VT_SCALAR_CALL(Mins, vmins)
VT_SCALAR_CALL(LeakyRelu, vlrelu) VT_SCALAR_CALL(ShiftLeft, vshl) VT_SCALAR_CALL(ShiftRight, vshr)

VT_CALL ShiftRight(VT_SCALAR_SECOND, VT_REPEATS, const UnaryRepeatParams& strides, bool rounds, VT_LINE) {
  vt::VectorCall{VT_OPCODE(vshr), line, dst, src, {}, double(scalar), rounds}.masked(kSetsMask, mask, repeats, strides);
}

VT_CALL Duplicate(VT_TENSOR dst, vt::Same<T> value, int32_t count, VT_LINE) { vt::fill(dst, double(value), line).counted(count); }
VT_CALL Duplicate(VT_TENSOR dst, vt::Same<T> value, VT_REPEATS, uint16_t block_stride, uint8_t repeat_stride, VT_LINE) {
  vt::fill(dst, double(value), line).masked(kSetsMask, mask, repeats, {block_stride, 1, repeat_stride, 0});
}

inline void SetDeqScale(half scale) { set_deqscale(scale); }

VT_MIXED_CALL Cast(VT_TENSOR dst, const LocalTensor<U>& src, RoundMode mode, int32_t count, VT_LINE) {
  vt::conversion(dst, src, mode, line).counted(count);
}
VT_MIXED_CALL Cast(VT_TENSOR dst, const LocalTensor<U>& src, RoundMode mode, VT_REPEATS, const UnaryRepeatParams& strides, VT_LINE) {
  vt::conversion(dst, src, mode, line).masked(kSetsMask, mask, repeats, strides);
}

VT_MIXED_CALL Axpy(VT_TENSOR dst, const LocalTensor<U>& src, vt::Same<U> scalar, int32_t count, VT_LINE) {
  vt::accumulation(VT_OPCODE(vaxpy), dst, src, {}, double(scalar), line).counted(count);
}
VT_MIXED_CALL Axpy(VT_TENSOR dst, const LocalTensor<U>& src, vt::Same<U> scalar, VT_REPEATS, const UnaryRepeatParams& strides, VT_LINE) {
  vt::accumulation(VT_OPCODE(vaxpy), dst, src, {}, double(scalar), line).masked(kSetsMask, mask, repeats, strides);
}

VT_MIXED_CALL MulAddDst(VT_TENSOR dst, const LocalTensor<U>& a, const LocalTensor<U>& b, int32_t count, VT_LINE) {
  vt::accumulation(VT_OPCODE(vmla), dst, a, b, 0, line).counted(count);
}
VT_MIXED_CALL MulAddDst(VT_TENSOR dst, const LocalTensor<U>& a, const LocalTensor<U>& b, VT_REPEATS, const BinaryRepeatParams& strides, VT_LINE) {
  vt::accumulation(VT_OPCODE(vmla), dst, a, b, 0, line).masked(kSetsMask, mask, repeats, strides);
}

}  // namespace AscendC
