// Stands in for every header of CANN's that a project's op_host/ includes. This file has the logging and small helpers.
#pragma once
#include "op_def.h"
#include "tiling_data.h"

// Errors go to standard error, from where they reach the user if the tiling fails.
#define OP_LOGE(context, ...) (fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr))
#define VT_LOG_WORDS(context, ...) OP_LOGE(context, "%s", ::vt::joined(__VA_ARGS__).c_str())
#define OP_LOGW(...)
#define OP_LOGI(...)
#define OP_LOGD(...)
#define OPS_REPORT_VECTOR_INNER_ERR OP_LOGE
#define VECTOR_INNER_ERR_REPORT_TILIING OP_LOGE
#define OP_CHECK_IF(condition, log, leave) do { if (condition) { log; leave; } } while (0)
#define OP_TILING_CHECK OP_CHECK_IF
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer) \
  OP_CHECK_IF((pointer) == nullptr, OP_LOGE(context, "%s is null", #pointer), return ge::GRAPH_FAILED)
#define OPS_CHECK_NULL_WITH_CONTEXT OP_CHECK_NULL_WITH_CONTEXT

namespace vt {
template <class... Words> std::string joined(const Words&... words) {
  std::ostringstream text;
  ((text << words << "; "), ...);
  return text.str();
}
}  // namespace vt

using errno_t = int;
constexpr errno_t EOK = 0;
inline errno_t memset_s(void* to, size_t room, int byte, size_t count) { return count > room ? ERANGE : (memset(to, byte, count), EOK); }
inline errno_t memcpy_s(void* to, size_t room, const void* from, size_t count) { return count > room ? ERANGE : (memcpy(to, from, count), EOK); }

namespace Ops::Base {
template <class T> T FloorDiv(T value, T unit) { return unit ? value / unit : value; }
template <class T> T CeilDiv(T value, T unit) { return unit ? (value + unit - 1) / unit : value; }
template <class T> T FloorAlign(T value, T unit) { return unit ? value / unit * unit : 0; }
template <class T> T CeilAlign(T value, T unit) { return CeilDiv(value, unit) * unit; }
template <class Context> uint32_t GetUbBlockSize(Context*) { return 32; }
template <class Context> uint32_t GetVRegSize(Context*) { return 256; }
template <class Context> uint32_t GetAivCoreNum(Context*) { return fe::the_platform.cores; }
template <class Context> uint32_t GetUbSize(Context*) { return fe::the_platform.ub_bytes; }
inline bool IsUnknownRank(const gert::Shape&) { return false; }
inline bool IsUnknownShape(const gert::Shape&) { return false; }
inline void SetUnknownRank(gert::Shape& shape) { shape = {ge::UNKNOWN_DIM_NUM}; }
std::string ToString(ge::DataType type);
std::string ToString(const gert::Shape& shape);
}  // namespace Ops::Base

namespace Ops::NN::OpTiling {
inline bool IsRegbaseSocVersion(const gert::TilingContext*) { return false; }  // true for the 950
inline const gert::Shape& EnsureNotScalar(const gert::Shape& shape) {
  static const gert::Shape one_element{1};
  return shape.IsScalar() ? one_element : shape;
}
}  // namespace Ops::NN::OpTiling

// The advanced calls. Their tiling stays zero, and the kernel's library then works it out itself.
namespace optiling {
struct SoftMaxTiling { uint32_t words[16]; };
using LogSoftMaxTiling = SoftMaxTiling;
}  // namespace optiling

namespace vt {
// The bytes of `copies` temporaries, each of one repeat or more.
inline uint32_t scratch_bytes(const ge::Shape& shape, uint32_t element_bytes, uint32_t copies) {
  uint32_t bytes = element_bytes;
  for (int64_t dim : shape.dims) bytes *= dim;
  return copies * (bytes < 256 ? 256 : bytes);
}
}  // namespace vt

namespace AscendC {
// The room that a call asks for, as Huawei's library counts it, in copies of a float or half tensor.
#define VT_SCRATCH(Call, of_float, of_half)                                                                            \
  inline void Get##Call##TmpBufferFactorSize(uint32_t size, uint32_t& copies, uint32_t& extra) {                       \
    copies = size == sizeof(float) ? of_float : of_half, extra = 0;                                                    \
  }                                                                                                                    \
  inline bool Get##Call##MaxMinTmpSize(const ge::Shape& shape, uint32_t size, bool, uint32_t& most, uint32_t& least) { \
    const uint32_t copies = size == sizeof(float) ? of_float : of_half;                                                \
    return most = vt::scratch_bytes(shape, size, copies), least = copies * 256, true;                                  \
  }
VT_SCRATCH(Tanh, 1, 4) VT_SCRATCH(Sigmoid, 1, 1) VT_SCRATCH(Erf, 3, 8) VT_SCRATCH(Exp, 3, 8) VT_SCRATCH(Sign, 3, 3) VT_SCRATCH(Log, 0, 0)
inline void GetClampMaxMinTmpSize(const ge::Shape& shape, uint32_t size, bool, uint32_t& most, uint32_t& least) {
  most = vt::scratch_bytes(shape, 1, 1), least = 256 / size;
}
inline uint32_t GetGeluMaxTmpSize(const ge::Shape& shape, uint32_t) { return vt::scratch_bytes(shape, sizeof(float), 3); }
inline uint32_t GetGeluMinTmpSize(const ge::Shape&, uint32_t) { return 3 * 256; }
inline void GetGeluMaxMinTmpSize(const ge::Shape& shape, uint32_t size, uint32_t& most, uint32_t& least) {
  most = GetGeluMaxTmpSize(shape, size), least = GetGeluMinTmpSize(shape, size);
}
// These are estimates: two float copies of the tensor, or of a row.
#define VT_ROW_SCRATCH(Call)                                                                                                  \
  inline uint32_t Get##Call##MaxTmpSize(const ge::Shape& shape, uint32_t, bool) { return vt::scratch_bytes(shape, 4, 2); }    \
  inline uint32_t Get##Call##MinTmpSize(const ge::Shape& shape, uint32_t, bool) {                                             \
    return vt::scratch_bytes(ge::Shape({shape.dims.end()[-1]}), 4, 2);                                                        \
  }                                                                                                                           \
  inline void Call##TilingFunc(const ge::Shape&, uint32_t, uint32_t, optiling::SoftMaxTiling&) {}
VT_ROW_SCRATCH(SoftMax) VT_ROW_SCRATCH(LogSoftMax)
inline void GetSumMaxMinTmpSize(uint32_t count, uint32_t size, bool, uint32_t& most, uint32_t& least) {
  most = least = ((count * size + 255) / 256 * size + 31) / 32 * 32;  // a partial sum for each repeat
}
inline void GetMeanMaxMinTmpSize(uint32_t count, uint32_t, uint32_t size, bool reuses, uint32_t& most, uint32_t& least) {
  GetSumMaxMinTmpSize(count, size, reuses, most, least);
}
}  // namespace AscendC
