// A chip's arithmetic on one repeat of lanes: loading, rounding, saturating and storing them.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "abi.h"

namespace vt {

constexpr int kRepeatBytes = 256;
constexpr int kMaxLanes = 128;
constexpr int kGroup = 16;  // loops cover a multiple of this many lanes, so that they vectorise with no remainder

inline int size_of(Type type) {
  static constexpr int kSizes[] = {2, 2, 4, 1, 1, 2, 2, 4, 4, 8};
  return kSizes[int(type)];
}

inline bool is_float(Type type) { return type <= Type::float32; }

// One repeat of one operand, as UB holds it.
union alignas(64) Lanes {
  uint8_t u8[kRepeatBytes];
  int8_t s8[kRepeatBytes];
  uint16_t u16[kRepeatBytes / 2];
  int16_t s16[kRepeatBytes / 2];
  Float16 f16[kRepeatBytes / 2];
  uint32_t u32[kRepeatBytes / 4];
  int32_t s32[kRepeatBytes / 4];
  float f32[kRepeatBytes / 4];
  int64_t s64[kRepeatBytes / 8];
};

union alignas(64) Floats {
  float value[kMaxLanes];
  uint32_t bits[kMaxLanes];
};

template <class F> inline void each_lane(int count, F f) {
  for (int first = 0; first < count; first += kGroup)
#pragma GCC ivdep
    for (int i = first; i < first + kGroup; ++i) f(i);
}

inline float larger(float a, float b) { return a < b || b != b ? b : a; }
inline float smaller(float a, float b) { return b < a || b != b ? b : a; }

// Returns the lanes as floats, in `spare` if they must be converted.
inline const float* as_floats(Type type, const Lanes& lanes, int count, Floats& spare) {
  if (type == Type::float32) return lanes.f32;
  if (type == Type::bfloat16) {
    each_lane(count, [&](int i) { spare.bits[i] = uint32_t(lanes.u16[i]) << 16; });
    return spare.value;
  }
#ifdef __F16C__  // g++ 12 would convert one lane at a time
  for (int i = 0; i < count; i += 8) _mm256_store_ps(spare.value + i, _mm256_cvtph_ps(_mm_load_si128((const __m128i*)(lanes.u16 + i))));
#else
  each_lane(count, [&](int i) { spare.value[i] = lanes.f16[i]; });
#endif
  return spare.value;
}

// Overflow and infinity give the largest finite value, and NaN gives 0. The NaN that UB starts as, with every bit set,
// is let through, or a lane that was never written would pass for 0.
inline void saturate(Type type, Floats& floats, int count) {
  constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7F800000, kNeverWritten = 0x7FFFE000;
  const uint32_t largest = type == Type::float16 ? 0x477FE000 : 0x7F7FFFFF;
  each_lane(count, [&](int i) {
    const uint32_t bits = floats.bits[i], size = bits & ~kSign;
    const uint32_t clamped = (bits & kSign) | std::min(size, largest), not_a_number = size >= kNeverWritten ? bits : 0;
    floats.bits[i] = size > kInfinity ? not_a_number : clamped;
  });
}

// Rounds to the nearest value of `type`.
inline void store_floats(Type type, bool saturates, Floats& floats, int count, Lanes& lanes) {
  if (saturates) saturate(type, floats, count);
  if (type == Type::float32) return each_lane(count, [&](int i) { lanes.u32[i] = floats.bits[i]; });
  if (type == Type::bfloat16)
    return each_lane(count, [&](int i) {
      const uint32_t bits = floats.bits[i];
      lanes.u16[i] = ((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    });
#ifdef __F16C__
  for (int i = 0; i < count; i += 8) _mm_store_si128((__m128i*)(lanes.u16 + i), _mm256_cvtps_ph(_mm256_load_ps(floats.value + i), 0));
#else
  each_lane(count, [&](int i) { lanes.f16[i] = floats.value[i]; });
#endif
}

// Leaves in `floats` what storing them as `type` and loading them again would.
inline void round_floats(Type type, bool saturates, Floats& floats, int count) {
  if (type == Type::float32) return saturates ? saturate(type, floats, count) : void();
  Lanes stored;
  store_floats(type, saturates, floats, count, stored);
  as_floats(type, stored, count, floats);
}

inline int64_t integer_at(Type type, const Lanes& lanes, int i) {
  switch (type) {
    case Type::int8: return lanes.s8[i];
    case Type::uint8: return lanes.u8[i];
    case Type::int16: return lanes.s16[i];
    case Type::uint16: return lanes.u16[i];
    case Type::int32: return lanes.s32[i];
    case Type::uint32: return lanes.u32[i];
    default: return lanes.s64[i];
  }
}

// Keeps the low bits.
inline void set_integer(Type type, Lanes& lanes, int i, int64_t value) {
  switch (size_of(type)) {
    case 1: lanes.u8[i] = value; break;
    case 2: lanes.u16[i] = value; break;
    case 4: lanes.u32[i] = value; break;
    default: lanes.s64[i] = value;
  }
}

inline long double round_to_whole(long double x, int mode) {
  switch (mode) {
    case kNearestEven: return std::rint(x);
    case kNearestAway: return std::round(x);
    case kFloor: return std::floor(x);
    case kCeil: return std::ceil(x);
    case kTruncate: return std::trunc(x);
    default: return x == std::trunc(x) ? x : 2 * std::floor(x / 2) + 1;
  }
}

// Conversions to integers saturate on every chip, and turn NaN into 0.
inline int64_t clamp_to_integer(Type type, long double whole) {
  const bool is_signed = type != Type::uint8 && type != Type::uint16 && type != Type::uint32;
  const int64_t largest = ~uint64_t(0) >> (64 - 8 * size_of(type) + is_signed);
  return whole != whole ? 0 : int64_t(std::clamp<long double>(whole, is_signed ? -largest - 1 : 0, largest));
}

inline float round_to_float(Type type, long double x, int mode) {
  if (!std::isfinite(x) || x == 0) return x;
  const int digits = type == Type::float16 ? 11 : type == Type::bfloat16 ? 8 : 24, top = type == Type::float16 ? 15 : 127;
  const int last_place = std::max(std::ilogb(x), 1 - top) - digits + 1;
  const long double rounded = std::ldexp(round_to_whole(std::ldexp(x, -last_place), mode), last_place);
  const long double largest = std::ldexp(std::ldexp(1.0L, digits) - 1, top - digits + 1);
  if (std::abs(rounded) <= largest) return rounded;
  const bool outwards = mode == kNearestEven || mode == kNearestAway || mode == (x > 0 ? kCeil : kFloor);
  return std::copysign(outwards ? INFINITY : largest, x);
}

// vrec and vrsqrt are table look-ups: the value at the middle of the argument's interval, to 9 significant bits.
// With 256 intervals to a power of two for vrec, and 128 for vrsqrt, they give the manual's examples exactly.
inline double middle_of_interval(float x, int intervals) {
  int exponent;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp((std::floor(fraction * 2 * intervals) + 0.5) / (2 * intervals), exponent);
}

inline float to_nine_bits(double x) {
  int exponent;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::round(fraction * 512) / 512, exponent);
}

inline float estimate_reciprocal(float x) {
  return std::isfinite(x) && x ? std::copysign(to_nine_bits(1 / middle_of_interval(std::abs(x), 256)), x) : 1 / x;
}

inline float estimate_reciprocal_root(float x) {
  return std::isfinite(x) && x > 0 ? to_nine_bits(1 / std::sqrt(middle_of_interval(x, 128))) : 1 / std::sqrt(x);
}

}  // namespace vt
