// Lets a host compiler build CCE source. source.py first rewrites `__ubuf__ T*` and `__gm__ T*` into the pointer types
// below, so that every access, scalar ones included, reaches the runtime with its line.
#pragma once
#include "abi.h"

#define __CCE_KT_TEST__
#define __global__
#define VT_LINE int line = __builtin_LINE()

namespace vt {

template <class T> struct TypeOf;
template <> struct TypeOf<half> { static constexpr Type id = Type::f16; };
template <> struct TypeOf<float> { static constexpr Type id = Type::f32; };
template <> struct TypeOf<int32_t> { static constexpr Type id = Type::s32; };
template <> struct TypeOf<int16_t> { static constexpr Type id = Type::s16; };
template <> struct TypeOf<uint16_t> { static constexpr Type id = Type::u16; };
template <> struct TypeOf<int8_t> { static constexpr Type id = Type::s8; };
template <> struct TypeOf<uint8_t> { static constexpr Type id = Type::u8; };
template <class T> constexpr int64_t kSize = sizeof(T);
template <> inline constexpr int64_t kSize<void> = 1;
using Int = int64_t;

// An operator cannot have a default argument, so the caller's line comes in with the conversion to this.
struct Index {
  Int value;
  int where;
  Index(Int number, VT_LINE) : value(number), where(line) {}
  template <class Stored, class = decltype(Stored::address)>
  Index(const Stored& stored, VT_LINE) : value(stored), where(line) {}
};

template <class T, bool kGlobal> struct Element;

template <class T, bool kGlobal> struct Pointer {
  Int at;
  int made_on;  // the line that a bare `*` reports, since an operator cannot learn its own
  Pointer() : at(0), made_on(0) {}
  explicit Pointer(Int address) : at(address), made_on(0) {}
  template <class Other> explicit Pointer(Pointer<Other, kGlobal> other, VT_LINE) : at(other.at), made_on(line) {}
  explicit operator Int() const { return at; }
  explicit operator uint64_t() const { return at; }
  Pointer operator+(Index count) const {
    Pointer moved(at + count.value * kSize<T>);
    moved.made_on = count.where;
    return moved;
  }
  Pointer operator-(Int count) const { return *this + -count; }
  Pointer& operator+=(Int count) { return *this = *this + count; }
  Pointer& operator-=(Int count) { return *this = *this - count; }
  Pointer& operator++() { return *this += 1; }
  Pointer operator++(int) { return (*this += 1) - 1; }
  Element<T, kGlobal> operator[](Index index) const { return {at + index.value * kSize<T>, index.where}; }
  Element<T, kGlobal> operator*() const { return {at, made_on}; }
};

template <class T, bool kGlobal> struct Element {
  Int address;
  int line;
  operator T() const { return *static_cast<T*>(vt_scalar(kGlobal, address, sizeof(T), false, line)); }
  T operator=(T value) const { return *static_cast<T*>(vt_scalar(kGlobal, address, sizeof(T), true, line)) = value; }
  T operator=(const Element& other) const { return *this = T(other); }
  T operator+=(T value) const { return *this = T(T(*this) + value); }
  T operator-=(T value) const { return *this = T(T(*this) - value); }
  T operator*=(T value) const { return *this = T(T(*this) * value); }
  Pointer<T, kGlobal> operator&() const { return Pointer<T, kGlobal>(address); }
};

template <class T> using Ub = Pointer<T, false>;
template <class T> using Gm = Pointer<T, true>;

struct Argument {
  Int at;
  template <class T> operator Gm<T>() const { return Gm<T>(at); }
};

template <class T> T value_of(T value) { return value; }
template <class T, bool kGlobal> T value_of(Element<T, kGlobal> element) { return element; }

}  // namespace vt

// In the names below, `bs` is a block stride and `rs` a repeat stride.
#define VT_BINARY_STRIDES vt::Int n, vt::Int d_bs, vt::Int a_bs, vt::Int b_bs, vt::Int d_rs, vt::Int a_rs, vt::Int b_rs, VT_LINE
#define VT_UNARY_STRIDES vt::Int n, vt::Int d_bs, vt::Int a_bs, vt::Int d_rs, vt::Int a_rs, VT_LINE
#define VT_ISSUE(op, To, From, ...) vt_vector({vt::Op::op, line, vt::TypeOf<To>::id, vt::TypeOf<From>::id, n, __VA_ARGS__})
#define VT_D {d.at, d_bs, d_rs}
#define VT_A {a.at, a_bs, a_rs}
#define VT_B {b.at, b_bs, b_rs}

#define VT_DEFINE_BINARY(op) \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES) { VT_ISSUE(op, T, T, VT_D, VT_A, VT_B); }
#define VT_DEFINE_UNARY(op) \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, VT_UNARY_STRIDES) { VT_ISSUE(op, T, T, VT_D, VT_A); }
#define VT_DEFINE_WITH_SCALAR(op)                                                                     \
  template <class T, class S> void op(vt::Ub<T> d, vt::Ub<T> a, S scalar, VT_UNARY_STRIDES) { \
    VT_ISSUE(op, T, T, VT_D, VT_A, {}, double(T(vt::value_of(scalar))));                              \
  }
#define VT_DEFINE_REDUCTION(op)                                                                                        \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, vt::Int n, vt::Int d_rs, vt::Int a_bs, vt::Int a_rs, VT_LINE) { \
    VT_ISSUE(op, T, T, {d.at, 0, d_rs}, VT_A);                                                                         \
  }
VT_BINARY(VT_DEFINE_BINARY)
VT_UNARY(VT_DEFINE_UNARY)
VT_WITH_SCALAR(VT_DEFINE_WITH_SCALAR)
VT_REDUCTION(VT_DEFINE_REDUCTION)

// Bitwise operations have 16-bit lanes, whatever the pointers' type.
#define VT_DEFINE_BITWISE(op)                                                            \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES) { \
    VT_ISSUE(op, uint16_t, uint16_t, VT_D, VT_A, VT_B);                                  \
  }
VT_DEFINE_BITWISE(vand)
VT_DEFINE_BITWISE(vor)
template <class T> void vnot(vt::Ub<T> d, vt::Ub<T> a, VT_UNARY_STRIDES) { VT_ISSUE(vnot, uint16_t, uint16_t, VT_D, VT_A); }

template <class T, class S> void vector_dup(vt::Ub<T> d, S scalar, VT_UNARY_STRIDES) {
  VT_ISSUE(vector_dup, T, T, VT_D, {}, {}, double(T(vt::value_of(scalar))));
}

#define VT_CONVERSION(name, From, To, rounding)                                                 \
  template <class = void> void vconv_##name(vt::Ub<To> d, vt::Ub<From> a, VT_UNARY_STRIDES) { \
    VT_ISSUE(vconv, To, From, VT_D, VT_A, {}, 0, vt::rounding);                                 \
  }
#define VT_ROUNDED_CONVERSIONS(name, From, To)                                                       \
  VT_CONVERSION(name, From, To, kNearestEven) VT_CONVERSION(name##r, From, To, kNearestEven)         \
  VT_CONVERSION(name##a, From, To, kNearestAway) VT_CONVERSION(name##f, From, To, kFloor)            \
  VT_CONVERSION(name##c, From, To, kCeil) VT_CONVERSION(name##z, From, To, kTruncate)
VT_CONVERSION(f162f32, half, float, kNearestEven)
VT_CONVERSION(f322f16, float, half, kNearestEven)
VT_CONVERSION(s322f32, int32_t, float, kNearestEven)
VT_CONVERSION(s82f16, int8_t, half, kNearestEven)
VT_CONVERSION(u82f16, uint8_t, half, kNearestEven)
VT_ROUNDED_CONVERSIONS(f162s32, half, int32_t)
VT_ROUNDED_CONVERSIONS(f322s32, float, int32_t)
VT_ROUNDED_CONVERSIONS(f162s8, half, int8_t)
VT_ROUNDED_CONVERSIONS(f162u8, half, uint8_t)

static thread_local double vt_dequantise_scale = 1;
template <class S> void set_deqscale(S scale) { vt_dequantise_scale = double(half(scale)); }
template <class = void> void vconv_deq(vt::Ub<half> d, vt::Ub<int32_t> a, VT_UNARY_STRIDES) {
  VT_ISSUE(vconv, half, int32_t, VT_D, VT_A, {}, vt_dequantise_scale);
}

#define VT_COMPARISON(name, which)                                                                            \
  template <class T> void vcmp_##name(vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES) {                          \
    VT_ISSUE(vcmp, T, T, {}, VT_A, VT_B, 0, vt::which);                                                       \
  }                                                                                                           \
  template <class D, class T> void vcmpv_##name(vt::Ub<D> d, vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES) { \
    VT_ISSUE(vcmpv, T, T, VT_D, VT_A, VT_B, 0, vt::which);                                                    \
  }
VT_COMPARISON(eq, kEq) VT_COMPARISON(ne, kNe) VT_COMPARISON(lt, kLt)
VT_COMPARISON(le, kLe) VT_COMPARISON(gt, kGt) VT_COMPARISON(ge, kGe)

template <class T> void set_cmpmask(vt::Ub<T> a, VT_LINE) { vt_vector({vt::Op::cmpmask, line, {}, {}, 1, {}, {a.at}, {}, 0, 0}); }
template <class T> void get_cmpmask(vt::Ub<T> d, VT_LINE) { vt_vector({vt::Op::cmpmask, line, {}, {}, 1, {d.at}, {}, {}, 0, 1}); }
template <class T> void vtranspose(vt::Ub<T> d, vt::Ub<T> a, VT_LINE) {
  static_assert(sizeof(T) == 2, "vtranspose moves 16-bit values");
  vt_vector({vt::Op::vtranspose, line, vt::Type::u16, vt::Type::u16, 1, {d.at}, {a.at}});
}

#define VT_COPY(op, To, From)                                                                                         \
  template <class T, class U>                                                                                         \
  void op(vt::To<T> d, vt::From<U> s, vt::Int, vt::Int bursts, vt::Int length, vt::Int s_gap, vt::Int d_gap, VT_LINE) { \
    vt_copy(vt::Op::op, line, d.at, s.at, bursts, length, s_gap, d_gap);                                              \
  }
VT_COPY(copy_gm_to_ubuf, Ub, Gm)
VT_COPY(copy_ubuf_to_gm, Gm, Ub)
VT_COPY(copy_ubuf_to_ubuf, Ub, Ub)

inline void set_vector_mask(uint64_t high, uint64_t low, VT_LINE) { vt_mask(high, low, line); }
inline void set_flag(pipe_t from, pipe_t to, vt::Int event, VT_LINE) { vt_flag(true, from, to, event, line); }
inline void wait_flag(pipe_t from, pipe_t to, vt::Int event, VT_LINE) { vt_flag(false, from, to, event, line); }
inline void pipe_barrier(pipe_t pipe, VT_LINE) { vt_barrier(pipe, line); }
inline void set_atomic_none() {}
inline uint64_t get_status() { return 0; }
inline uint64_t get_imm(uint64_t value) { return value; }
inline int64_t get_block_idx() { return vt_block(false); }
inline int64_t get_block_num() { return vt_block(true); }
template <class A, class B> auto max(A a, B b) { auto x = vt::value_of(a); auto y = vt::value_of(b); return x < y ? y : x; }
template <class A, class B> auto min(A a, B b) { auto x = vt::value_of(a); auto y = vt::value_of(b); return y < x ? y : x; }

#define block_idx get_block_idx()
#define block_num get_block_num()
// Each turn of a loop costs scalar time, and a loop that never ends runs out of turns.
#define for(...) for (__VA_ARGS__) if (vt_loop(__LINE__), false) {} else
#define while(...) while (vt_loop(__LINE__), (__VA_ARGS__))
