// The intrinsics that both generations have, for a host compiler. source.py first declares, for each instruction, the
// set of types that the chip takes, and afterwards the conversions that the chip has.
#pragma once
#include "pointers.h"

using vt::half;

#define __global__
#ifndef VT_PLAIN_POINTERS
#define __CCE_KT_TEST__
#endif

#define VT_REQUIRE(name, T) \
  static_assert(vt::types_of_##name >> int(vt::TypeOf<T>::id) & 1, "the chip has no such type of " #name)

// In the names below, `bs` is a block stride and `rs` a repeat stride.
#define VT_UNARY_STRIDES vt::Int n, vt::Int d_bs, vt::Int a_bs, vt::Int d_rs, vt::Int a_rs
#define VT_BINARY_STRIDES vt::Int n, vt::Int d_bs, vt::Int a_bs, vt::Int b_bs, vt::Int d_rs, vt::Int a_rs, vt::Int b_rs
#define VT_REDUCTION_STRIDES vt::Int n, vt::Int d_rs, vt::Int a_bs, vt::Int a_rs
#define VT_ISSUE(op, To, From, ...) vt_vector({vt::Op::op, int(line), vt::TypeOf<To>::id, vt::TypeOf<From>::id, n, __VA_ARGS__})
#define VT_CHECKED(op, T, ...) VT_REQUIRE(op, T); VT_ISSUE(op, T, T, __VA_ARGS__)
#define VT_D {vt::at(d), d_bs, d_rs}
#define VT_A {vt::at(a), a_bs, a_rs}
#define VT_B {vt::at(b), b_bs, b_rs}
#define VT_SCALAR(T) double(T(vt::value_of(scalar)))

#define VT_DEFINE_BINARY(op)                                                                      \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES, VT_LINE) { \
    VT_CHECKED(op, T, VT_D, VT_A, VT_B);                                                          \
  }
#define VT_DEFINE_UNARY(op) \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, VT_UNARY_STRIDES, VT_LINE) { VT_CHECKED(op, T, VT_D, VT_A); }
#define VT_DEFINE_WITH_SCALAR(op)                                                                      \
  template <class T, class S> void op(vt::Ub<T> d, vt::Ub<T> a, S scalar, VT_UNARY_STRIDES, VT_LINE) { \
    VT_CHECKED(op, T, VT_D, VT_A, {}, VT_SCALAR(T));                                                   \
  }
#define VT_DEFINE_REDUCTION(op)                                                         \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, VT_REDUCTION_STRIDES, VT_LINE) { \
    VT_CHECKED(op, T, {vt::at(d), 0, d_rs}, VT_A);                                           \
  }
VT_BINARY(VT_DEFINE_BINARY)
VT_UNARY(VT_DEFINE_UNARY)
VT_WITH_SCALAR(VT_DEFINE_WITH_SCALAR)
VT_GROUP_REDUCTION(VT_DEFINE_REDUCTION)

template <class T, class S> void vector_dup(vt::Ub<T> d, S scalar, VT_UNARY_STRIDES, VT_LINE) {
  VT_CHECKED(vector_dup, T, VT_D, {}, {}, VT_SCALAR(T));
}

#define VT_CONVERSION(name, From, To, rounding)                               \
  inline void name(vt::Ub<To> d, vt::Ub<From> a, VT_UNARY_STRIDES, VT_LINE) { \
    VT_ISSUE(vconv, To, From, VT_D, VT_A, {}, 1, vt::rounding);               \
  }
static thread_local double vt_dequantise_scale = 1;
template <class S> void set_deqscale(S scale) { vt_dequantise_scale = double(half(scale)); }
inline void vconv_deq(vt::Ub<half> d, vt::Ub<int32_t> a, VT_UNARY_STRIDES, VT_LINE) {
  VT_ISSUE(vconv, half, int32_t, VT_D, VT_A, {}, vt_dequantise_scale);
}

#define VT_COMPARISONS(X) X(eq, kEq) X(ne, kNe) X(lt, kLt) X(le, kLe) X(gt, kGt) X(ge, kGe)
#define VT_DEFINE_COMPARISON(name, which)                                                                            \
  template <class T> void vcmp_##name(vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES, VT_LINE) {                        \
    VT_REQUIRE(vcmp_##name, T);                                                                                      \
    VT_ISSUE(vcmp, T, T, {}, VT_A, VT_B, 0, vt::which);                                                              \
  }                                                                                                                  \
  template <class D, class T> void vcmpv_##name(vt::Ub<D> d, vt::Ub<T> a, vt::Ub<T> b, VT_BINARY_STRIDES, VT_LINE) { \
    VT_REQUIRE(vcmpv_##name, T);                                                                                     \
    VT_ISSUE(vcmpv, T, T, VT_D, VT_A, VT_B, 0, vt::which);                                                           \
  }
VT_COMPARISONS(VT_DEFINE_COMPARISON)

template <class T> void set_cmpmask(vt::Ub<T> a, VT_LINE) { vt_vector({vt::Op::cmpmask, int(line), {}, {}, 1, {}, {vt::at(a)}, {}, 0, 0}); }
template <class T> void get_cmpmask(vt::Ub<T> d, VT_LINE) { vt_vector({vt::Op::cmpmask, int(line), {}, {}, 1, {vt::at(d)}, {}, {}, 0, 1}); }
template <class T> void vtranspose(vt::Ub<T> d, vt::Ub<T> a, VT_LINE) {
  const vt::Int n = 1;
  VT_CHECKED(vtranspose, T, {vt::at(d)}, {vt::at(a)});
}

// Each register holds eight addresses, and an operand takes two registers.
enum ub_addr8_t { VA0, VA1, VA2, VA3, VA4, VA5, VA6, VA7 };
inline void set_va_reg_sb(ub_addr8_t number, const uint64_t* addresses, VT_LINE) { vt_address_list(number, addresses, int(line)); }
#define VT_DEFINE_SCATTER(name, T)                                                               \
  inline void name(ub_addr8_t d, ub_addr8_t a, vt::Int n, vt::Int d_rs, vt::Int a_rs, VT_LINE) { \
    VT_ISSUE(vnchwconv, T, T, {d, 0, d_rs}, {a, 0, a_rs});                                       \
  }
VT_DEFINE_SCATTER(scatter_vnchwconv_b16, uint16_t)

#define VT_DEFINE_COPY(op, To, From)                                                                                           \
  template <class T, class U>                                                                                                  \
  void op(vt::To<T> d, vt::From<U> s, vt::Int, vt::Int bursts, vt::Int length, vt::Int s_gap, vt::Int d_gap, VT_LINE) {        \
    vt_copy({vt::Op::op, int(line), vt::at(d), vt::at(s), bursts, length, s_gap, d_gap});                                                \
  }
VT_DEFINE_COPY(copy_gm_to_ubuf, Ub, Gm)
VT_DEFINE_COPY(copy_ubuf_to_gm, Gm, Ub)
VT_DEFINE_COPY(copy_ubuf_to_ubuf, Ub, Ub)

inline void set_vector_mask(uint64_t high, uint64_t low, VT_LINE) { vt_mask(high, low, int(line)); }
inline void set_flag(pipe_t from, pipe_t to, vt::Int event, VT_LINE) { vt_flag(true, from, to, event, int(line)); }
inline void wait_flag(pipe_t from, pipe_t to, vt::Int event, VT_LINE) { vt_flag(false, from, to, event, int(line)); }
inline void pipe_barrier(pipe_t pipe, VT_LINE) { vt_barrier(pipe, int(line)); }
inline void set_atomic_none(VT_LINE) { vt_atomic(vt::kNotAtomic, -1, int(line)); }
inline uint64_t get_status() { return 0; }
inline uint64_t get_imm(uint64_t value) { return value; }
inline int64_t get_block_idx() { return vt_block(false); }
inline int64_t get_block_num() { return vt_block(true); }
template <class A, class B> auto max(A a, B b) { auto x = vt::value_of(a); auto y = vt::value_of(b); return x < y ? y : x; }
template <class A, class B> auto min(A a, B b) { auto x = vt::value_of(a); auto y = vt::value_of(b); return y < x ? y : x; }

#define block_idx get_block_idx()
#define block_num get_block_num()
