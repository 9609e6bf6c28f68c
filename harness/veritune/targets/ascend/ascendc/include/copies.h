// DataCopy, which moves whole blocks of 32 bytes, and DataCopyPad, which moves bytes.
#pragma once
#include "masks.h"

namespace vt {

inline void copy_count(Op op, int64_t to, int64_t from, const View& local, int64_t count, Line line) {
  const int64_t bytes = count * local.size;
  if (bytes % kBlock)
    warn("dropped tail", Message("DataCopy rounds %ld bytes down to %ld; DataCopyPad moves them all", bytes, bytes / kBlock * kBlock), line, local.address);
  local.expect_room(bytes, line);
  vt_copy({op, int(line), to, from, 1, bytes / kBlock, 0, 0});
}

// Elements of 8 bytes move as two of 4.
template <class Params> void copy_bytes(Op op, int64_t to, int64_t from, const View& local, const Params& p, int left, int right, Line line) {
  const int unit = std::min(local.size, 4), parts = local.size / unit;
  local.expect_room(int64_t(p.blockCount) * p.blockLen, line);
  vt_copy({op, int(line), to, from, p.blockCount, p.blockLen, p.srcStride, p.dstStride, p.blockLen % unit ? 1 : unit, left * parts, right * parts});
}

template <class T> int64_t at(const AscendC::GlobalTensor<T>& tensor) { return at(tensor.GetPhyAddr()); }
template <class T> int64_t at(const LocalTensor<T>& tensor) { return tensor.view.address; }

}  // namespace vt

namespace AscendC {

#define VT_DATA_COPY(To, From, op, local)                                                                      \
  template <class T> void DataCopy(const To<T>& dst, const From<T>& src, uint32_t count, VT_LINE) {            \
    vt::copy_count(vt::Op::op, vt::at(dst), vt::at(src), local, count, line);                                  \
  }                                                                                                            \
  template <class T> void DataCopy(const To<T>& dst, const From<T>& src, const DataCopyParams& p, VT_LINE) { \
    vt_copy({vt::Op::op, int(line), vt::at(dst), vt::at(src), p.blockCount, p.blockLen, p.srcStride, p.dstStride}); \
  }
VT_DATA_COPY(LocalTensor, GlobalTensor, copy_gm_to_ubuf, dst)
VT_DATA_COPY(GlobalTensor, LocalTensor, copy_ubuf_to_gm, src)
VT_DATA_COPY(LocalTensor, LocalTensor, copy_ubuf_to_ubuf, dst)

template <class T, TPosition = TPosition::MAX> void SetPadValue(T value, VT_LINE) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  set_mov_pad_val(bits, line);
}

#define VT_DATA_COPY_PAD(Params, Padding)                                                                                        \
  template <class T> void DataCopyPad(VT_TENSOR dst, const GlobalTensor<T>& src, const Params& params, const Padding& pad, VT_LINE) { \
    if (pad.isPad) SetPadValue(pad.paddingValue, line);                                                                          \
    vt::copy_bytes(vt::Op::copy_gm_to_ubuf, vt::at(dst), vt::at(src), dst, params, pad.leftPadding, pad.rightPadding, line);     \
  }                                                                                                                              \
  template <class T> void DataCopyPad(const GlobalTensor<T>& dst, VT_TENSOR src, const Params& params, VT_LINE) {                \
    vt::copy_bytes(vt::Op::copy_ubuf_to_gm, vt::at(dst), vt::at(src), src, params, 0, 0, line);                                  \
  }
VT_DATA_COPY_PAD(DataCopyParams, DataCopyPadParams)
VT_DATA_COPY_PAD(DataCopyExtParams, DataCopyPadExtParams<T>)

// Fills global memory from the UB that no InitBuffer has taken.
template <class T> void InitOutput(const GlobalTensor<T>& dst, uint32_t count, vt::Same<T> value = 0, VT_LINE) {
  const vt::View spare = vt::spare_ub(line);
  const int64_t bytes = int64_t(count) * sizeof(T), piece = std::min(spare.bytes, vt::kMostRepeats * vt::kBlock);
  const vt::View source = sizeof(T) == 2 || sizeof(T) == 4 ? spare.as<T>() : spare.as<uint16_t>();
  if (source.size != sizeof(T) && double(value)) vt::fail("not simulated", "filling elements of 1 or 8 bytes with anything but 0", line);
  vt::fill(source, double(value), line).counted(piece / source.size);
  vt::fence(HardEvent::V_MTE3, line);
  for (int64_t done = 0; done < bytes; done += piece)
    vt_copy({vt::Op::copy_ubuf_to_gm, int(line), vt::at(dst) + done, spare.address, 1, std::min(piece, bytes - done), 0, 0, 1});
}

template <class T> void InitGlobalMemory(const GlobalTensor<T>& dst, uint64_t count, vt::Same<T> value, VT_LINE) {
  InitOutput(dst, count, value, line);
  vt::fence(HardEvent::MTE3_S, line);
}
template <class T> void Fill(const GlobalTensor<T>& dst, uint64_t count, vt::Same<T> value, VT_LINE) { InitGlobalMemory(dst, count, value, line); }

}  // namespace AscendC
