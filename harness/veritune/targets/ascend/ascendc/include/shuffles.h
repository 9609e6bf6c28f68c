// The calls that move elements within UB, and those that number them.
#pragma once
#include "arithmetic.h"
#include "emulation.h"

namespace AscendC {

VT_CALL Copy(VT_TENSOR dst, VT_TENSOR src, VT_REPEATS, const CopyRepeatParams& p, VT_LINE) {
  const vt::VectorCall call{VT_OPCODE(vcopy), line, dst.view.as_bits(), src.view.as_bits()};
  call.masked(kSetsMask, mask, repeats, {p.dstStride, p.srcStride, p.dstRepeatSize, p.srcRepeatSize});
}

template <class T> void Brcb(VT_TENSOR dst, VT_TENSOR src, uint8_t repeats, const BrcbRepeatParams& p, VT_LINE) {
  ResetMask(line);
  vt::VectorCall{VT_OPCODE(vbrcb), line, dst.view.as_bits(), src.view.as_bits()}.repeat(repeats, {p.dstBlkStride, 0, p.dstRepStride, 0});
}

// The offsets and the base count bytes.
template <class T>
void Gather(VT_TENSOR dst, VT_TENSOR src, const LocalTensor<uint32_t>& offsets, uint32_t base, VT_REPEATS, uint16_t dst_stride, VT_LINE) {
  vt::View typed_offsets = dst.view.as_bits();
  typed_offsets.address = offsets.view.address;
  vt::VectorCall{VT_OPCODE(vgather), line, dst, typed_offsets, {src.view.address + base}}.masked(true, mask, repeats, {1, 0, dst_stride, 0});
}
template <class T> void Gather(VT_TENSOR dst, VT_TENSOR src, const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count, VT_LINE) {
  set_mask_count(line);
  Gather(dst, src, offsets, base, vt::Mask(count, 0), 1, 8, line);
  set_mask_norm(line);
  ResetMask(line);
}

// The pattern is a tensor of bits, or the number of a fixed one.
template <class T, class Pattern = uint8_t, class Given>
void GatherMask(VT_TENSOR dst, VT_TENSOR src, const Given& pattern, bool counting, uint32_t count, const GatherMaskParams& p, uint64_t& picked, VT_LINE) {
  vt::VectorCall call{VT_OPCODE(vreducev2), line, dst.view.as_bits(), src.view.as_bits()};
  if constexpr (std::is_class_v<Given>) call.b = pattern.view;
  else call.mode = pattern;
  vt_mask_mode(counting, int(line));
  call.masked(true, vt::Mask(count, 0), p.repeatTimes, {1, p.src0BlockStride, 8, p.src0RepeatStride, 1, p.src1RepeatStride});
  picked = get_rsvd_cnt();
  set_mask_norm(line);
}

template <class T> void Transpose(VT_TENSOR dst, VT_TENSOR src, VT_LINE) {
  vt::VectorCall{VT_OPCODE(vtranspose), line, dst.view.as_bits(), src.view.as_bits()}.repeat(1, {0, 0, 0, 0});
}

template <class T> void TransDataTo5HD(const uint64_t* dst, const uint64_t* src, const TransDataTo5HDParams& p, VT_LINE) {
  if (sizeof(T) != 2 && sizeof(T) != 4) vt::fail("not simulated", "TransDataTo5HD of elements that have neither 16 nor 32 bits", line);
  uint64_t offsets[32];
  for (int i = 0; i < 16; ++i) offsets[i] = uint32_t(dst[i]), offsets[16 + i] = uint32_t(src[i]);
  for (int i = 0; i < 4; ++i) set_va_reg_sb(ub_addr8_t(i), offsets + 8 * i, line);
  (sizeof(T) == 2 ? scatter_vnchwconv_b16 : scatter_vnchwconv_b32)(VA0, VA2, p.repeatTimes, p.dstRepStride, p.srcRepStride, line);
}
template <class T> void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16], const TransDataTo5HDParams& p, VT_LINE) {
  uint64_t to[16], from[16];
  for (int i = 0; i < 16; ++i) to[i] = dst[i].GetPhyAddr(), from[i] = src[i].GetPhyAddr();
  TransDataTo5HD<T>(to, from, p, line);
}

// The scalar unit writes the first block. Each further block of the first repeat, and then each repeat, adds to the one before.
template <class T> void ArithProgression(VT_TENSOR dst, vt::Same<T> first, vt::Same<T> step, int32_t count, VT_LINE) {
  constexpr int32_t kPerBlock = vt::kBlock / sizeof(T), kLanes = vt::kRepeat / sizeof(T);
  for (int32_t i = 0; i < std::min(count, kPerBlock); ++i) dst.SetValue(i, double(first) + i * double(step), line);
  vt::fence(HardEvent::S_V, line);
  for (int32_t done = kPerBlock; done < count; done += done < kLanes ? kPerBlock : kLanes) {
    const int32_t piece = done < kLanes ? kPerBlock : kLanes;
    Adds(dst[done], dst[done - piece], T(piece * double(step)), std::min(piece, count - done), 1, {}, line);
    vt::vector_barrier(line);
  }
}
template <class T> void Arange(VT_TENSOR dst, vt::Same<T> first, vt::Same<T> step, int32_t count, VT_LINE) { ArithProgression(dst, first, step, count, line); }
template <class T> void CreateVecIndex(VT_TENSOR dst, vt::Same<T> first, uint32_t count, VT_LINE) { ArithProgression(dst, first, 1, count, line); }

}  // namespace AscendC
