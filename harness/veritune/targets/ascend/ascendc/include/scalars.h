// The library's functions of single numbers.
#pragma once
#include "arithmetic.h"

namespace AscendC {

constexpr uint32_t DivCeil(uint32_t whole, uint32_t piece) { return (whole + piece - 1) / piece; }
constexpr uint32_t Ceil(uint32_t whole, uint32_t piece) { return DivCeil(whole, piece); }
constexpr uint32_t AlignUp(uint32_t whole, uint32_t piece) { return DivCeil(whole, piece) * piece; }
constexpr int32_t CeilDivision(int32_t whole, int32_t piece) { return piece ? (whole + piece - 1) / piece : 0; }

template <class T> float ToFloat(const T& value) { return value; }
inline bfloat16_t ToBfloat16(const float& value) { return value; }

template <class From, class To, RoundMode kMode> To ScalarCast(From value) {
  if constexpr (!std::is_integral_v<To>) return To(value);
  else if (kMode == RoundMode::CAST_FLOOR) return std::floor(value);
  else if (kMode == RoundMode::CAST_CEIL) return std::ceil(value);
  else if (kMode == RoundMode::CAST_ROUND) return std::round(value);
  else return kMode == RoundMode::CAST_TRUNC ? std::trunc(value) : std::rint(value);
}

template <int kBit> int64_t ScalarGetCountOfValue(uint64_t bits) { return __builtin_popcountll(kBit ? bits : ~bits); }
template <int kBit> int64_t ScalarGetSFFValue(uint64_t bits) { return __builtin_ffsll(kBit ? bits : ~bits) - 1; }
inline int64_t ScalarCountLeadingZero(uint64_t bits) { return bits ? __builtin_clzll(bits) : 64; }

}  // namespace AscendC
