// What Huawei's compiler adds to C++, and the library's constants and type traits.
#pragma once

#define __aicore__
#define __vector__
#define __aiv__
#define __host_aicore__
#define __gm__
#define __ubuf__
#define __local_mem__
#define __sync_alias__
#define __sync_noalias__
#define __BLOCK_LOCAL__
#define __inout_pipe__(...)
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __forceinline__ inline
#define GM_ADDR uint8_t*
#define ASCEND_IS_AIV constexpr(true)
#define ASCEND_IS_AIC constexpr(false)
#define ASCEND_IS_NOT_AIV constexpr(false)
#define ASCEND_IS_NOT_AIC constexpr(true)
#define likely(condition) (condition)
#define unlikely(condition) (condition)

// A build for the device drops these.
#define ASSERT(...)
#define ASCENDC_ASSERT(...)
#define ASCENDC_DEBUG_ASSERT(...)
#define KERNEL_LOG(...)
#define assert(condition, ...) ((condition) ? void() : vt::fail("assertion failed", #condition, vt::Line(__LINE__)))
#define ascendc_assert assert
template <class... Values> void printf(const char*, Values...) {}

namespace vt {

constexpr int64_t kUbBytes = 192 * 1024, kBlock = 32, kRepeat = 256, kMostRepeats = 255;

// Keeps an argument out of template deduction, so that a literal converts to a tensor's type.
template <class T> using Same = typename std::common_type<T>::type;

constexpr int64_t divide_up(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }
constexpr int64_t round_up(int64_t whole, int64_t piece) { return divide_up(whole, piece) * piece; }

// Of a vector instruction's output and its sources, in blocks.
struct Strides {
  int64_t dst_block, a_block, dst_repeat, a_repeat, b_block = 1, b_repeat = 8;
};

// `kind` must be a literal.
[[noreturn]] inline void fail(const char* kind, const char* detail, Line line, int64_t address = -1) {
  vt_report(true, kind, detail, address, int(line));
  __builtin_unreachable();
}

inline void warn(const char* kind, const char* detail, Line line, int64_t address = -1) {
  vt_report(false, kind, detail, address, int(line));
}

struct Message {
  template <class... Values> explicit Message(const char* format, Values... values) {
    __builtin_snprintf(text, sizeof text, format, values...);
  }
  operator const char*() const { return text; }
  char text[200];
};

}  // namespace vt

namespace AscendC {

using ::printf;
template <class... Values> void PRINTF(Values...) {}
template <class... Values> void DumpTensor(const Values&...) {}
template <class... Values> void DumpAccChkPoint(const Values&...) {}
inline void Trap(VT_LINE) { vt::fail("assertion failed", "the kernel calls Trap", line); }

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
constexpr uint16_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_C0_SIZE = 32, DEFAULT_BLOCK_SIZE = 256;
constexpr uint8_t DEFAULT_REPEAT_STRIDE = 8, HALF_DEFAULT_REPEAT_STRIDE = 4, ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr int32_t MAX_REPEAT_TIMES = 255, ONE_BYTE_BIT_SIZE = 8, BLOCK_CUBE = 16, CACHE_LINE_SIZE = 64;
constexpr uint8_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
constexpr uint32_t ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8, ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64;
constexpr uint32_t HALF_REPEAT_SIZE = 128, FLOAT_REPEAT_SIZE = 64, BRCB_BROADCAST_NUMBER = 8, NCHW_CONV_ADDR_LIST_SIZE = 16;
constexpr uint32_t TOTAL_UB_SIZE = vt::kUbBytes, TMP_UB_OFFSET = 184 * 1024, TOTAL_VEC_LOCAL_SIZE = TMP_UB_OFFSET;
constexpr uint64_t FULL_MASK = ~uint64_t(0), MASK_PLACEHOLDER = 0, MASK_PLACEHOLDER_LIST[2] = {};

template <class A, class B> using IsSameType = std::is_same<A, B>;
template <bool kWhich, class A, class B> using Conditional = std::conditional<kWhich, A, B>;
template <class T> using PrimT = T;
template <class T, class... Others> constexpr bool SupportType() { return (std::is_same_v<T, Others> || ...); }

namespace Std {
using namespace ::std;
}

}  // namespace AscendC

constexpr int32_t g_coreType = AscendC::AIV;
