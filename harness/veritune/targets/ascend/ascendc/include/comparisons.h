// Compare, which gives a bit for each lane, and Select, which chooses by such bits.
#pragma once
#include "arithmetic.h"

namespace vt {

inline VectorCall comparison(Op op, const View& bits, const View& a, const View& b, double scalar, AscendC::CMPMODE mode, Line line) {
  const unsigned types = int(mode) == kEq && op != Op::vcmp ? types_of_vcmpv_eq : types_of_vcmpv_lt;
  return {{op, types, "comparison"}, line, bits, a, b, scalar, int(mode)};
}

// A comparison takes only whole repeats, so its count is rounded down.
inline void compare_count(VectorCall call, int64_t count) {
  constexpr int64_t kAtOnce = 252;  // so that the next instruction's bits start on a block
  const int64_t lanes = call.a.lanes();
  if (count % lanes)
    warn("dropped tail", Message("a comparison rounds its count of %ld down to whole repeats of %ld; round it up", count, lanes), call.line, call.a.address);
  for (int64_t left = count / lanes; left > 0; left -= kAtOnce) {
    call.repeat(std::min(left, kAtOnce), {1, 1, 8, 8});
    call.dst.address += kAtOnce * lanes / 8;
    call.a = call.a[kAtOnce * lanes], call.b.address += kAtOnce * kRepeat;
  }
}

inline void load_compare_register(int64_t address, Line line) {
  vt_vector({Op::cmpmask, int(line), {}, {}, 1, {}, {address}});
  vector_barrier(line);
}

// Select reads the scalar, or the address of its bits, from the compare register, which only UB can fill.
inline void put_in_compare_register(View scratch, double value, bool counting, Line line) {
  constexpr int kLanes = 32;
  scratch.address = AscendC::TMP_UB_OFFSET;
  if (current_pipe && current_pipe->top > scratch.address)
    warn("tensor overrun", "Select keeps its scratch at 184 KiB, and InitBuffer has handed that out", line, scratch.address);
  fill(scratch, value, line).masked(true, counting ? Mask(kLanes, 0) : Mask(kLanes), 1, {1, 1, 8, 8});
  vector_barrier(line);
  load_compare_register(scratch.address, line);
}

// Prepares the compare register, and returns the instruction. `b` is null where a scalar takes its place.
inline VectorCall selection(const View& dst, const View& bits, const View& a, const View* b, double scalar, AscendC::SELMODE mode, bool counting, Line line) {
  if (!b) put_in_compare_register(dst, scalar, counting, line);
  else if (int(mode) == kByRegister) load_compare_register(bits.address, line);
  else if (int(mode) == kTensorOrTensor) put_in_compare_register(dst.as<uint32_t>(), bits.address, counting, line);
  else fail("not on this chip", "Select between two tensors does nothing in VSEL_TENSOR_SCALAR_MODE", line);
  return {VT_OPCODE(vsel), line, dst, a, b ? *b : bits, 0, int(mode)};
}

inline void select_count(const View& dst, const View& bits, const View& a, const View* b, double scalar, AscendC::SELMODE mode, uint32_t count, Line line) {
  set_mask_count(line);
  selection(dst, bits, a, b, scalar, mode, true, line).masked(true, Mask(count, 0), 1, {1, 1, 8, 8});
  if (b) vector_barrier(line);
  AscendC::ResetMask(line);
  set_mask_norm(line);
}

}  // namespace vt

namespace AscendC {

#define VT_BITS const LocalTensor<U>& bits

VT_MIXED_CALL Compare(VT_BITS, VT_TENSOR a, VT_TENSOR b, CMPMODE mode, uint32_t count, VT_LINE) {
  vt::compare_count(vt::comparison(vt::Op::vcmpv, bits, a, b, 0, mode, line), count);
}
VT_MIXED_CALL Compare(VT_BITS, VT_TENSOR a, VT_TENSOR b, CMPMODE mode, VT_REPEATS, const BinaryRepeatParams& strides, VT_LINE) {
  vt::comparison(vt::Op::vcmpv, bits, a, b, 0, mode, line).masked(kSetsMask, mask, repeats, strides);
}
VT_CALL Compare(VT_TENSOR a, VT_TENSOR b, CMPMODE mode, const vt::Mask& mask, const BinaryRepeatParams& strides, VT_LINE) {
  vt::comparison(vt::Op::vcmp, {}, a, b, 0, mode, line).masked(kSetsMask, mask, 1, strides);
}

#define VT_SCALAR_COMPARISON(Name)                                                                                                     \
  VT_MIXED_CALL Name(VT_BITS, VT_TENSOR a, vt::Same<T> scalar, CMPMODE mode, uint32_t count, VT_LINE) {                                \
    vt::compare_count(vt::comparison(vt::Op::vcmpvs, bits, a, {}, double(scalar), mode, line), count);                                 \
  }                                                                                                                                    \
  VT_MIXED_CALL Name(VT_BITS, VT_TENSOR a, vt::Same<T> scalar, CMPMODE mode, VT_REPEATS, const UnaryRepeatParams& strides, VT_LINE) {  \
    vt::comparison(vt::Op::vcmpvs, bits, a, {}, double(scalar), mode, line).repeat(repeats, strides);                                  \
  }
VT_SCALAR_COMPARISON(CompareScalar) VT_SCALAR_COMPARISON(Compares)

template <class T> void SetCmpMask(VT_TENSOR src, VT_LINE) { set_cmpmask((T*)src.GetPhyAddr(), line); }
template <class T> void GetCmpMask(VT_TENSOR dst, VT_LINE) { get_cmpmask((T*)dst.GetPhyAddr(), line); }

VT_MIXED_CALL Select(VT_TENSOR dst, VT_BITS, VT_TENSOR a, VT_TENSOR b, SELMODE mode, uint32_t count, VT_LINE) {
  vt::select_count(dst, bits, a, &b.view, 0, mode, count, line);
}
VT_MIXED_CALL Select(VT_TENSOR dst, VT_BITS, VT_TENSOR a, vt::Same<T> scalar, SELMODE mode, uint32_t count, VT_LINE) {
  vt::select_count(dst, bits, a, nullptr, double(scalar), mode, count, line);
}
VT_MIXED_CALL Select(VT_TENSOR dst, VT_BITS, VT_TENSOR a, VT_TENSOR b, SELMODE mode, VT_REPEATS, const BinaryRepeatParams& strides, VT_LINE) {
  vt::selection(dst, bits, a, &b.view, 0, mode, false, line).masked(true, mask, repeats, strides);
}
VT_MIXED_CALL Select(VT_TENSOR dst, VT_BITS, VT_TENSOR a, vt::Same<T> scalar, SELMODE mode, VT_REPEATS, const BinaryRepeatParams& strides, VT_LINE) {
  vt::selection(dst, bits, a, nullptr, double(scalar), mode, false, line).masked(true, mask, repeats, strides);
}

// For a kernel that has set the mask and the compare register itself.
template <class T, SELMODE kMode> void Select(VT_TENSOR dst, VT_TENSOR a, VT_TENSOR b, uint8_t repeats, const BinaryRepeatParams& strides, VT_LINE) {
  vt::VectorCall{VT_OPCODE(vsel), line, dst, a, b, 0, int(kMode)}.repeat(repeats, strides);
}
template <class T, class U> void Select(VT_TENSOR dst, VT_BITS, VT_TENSOR a, uint8_t repeats, const BinaryRepeatParams& strides, VT_LINE) {
  vt::VectorCall{VT_OPCODE(vsel), line, dst, a, bits, 0, vt::kTensorOrScalar}.repeat(repeats, strides);
}

}  // namespace AscendC
