// What the vector cores of the 910B and the A3 add, or have in another form.
#pragma once
#include "cce.h"

#define __CCE_AICORE__ 220
#define __NPU_ARCH__ 2201
#define __DAV_C220_VEC__

using vt::bfloat16_t;
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

inline void set_mask_norm(VT_LINE) { vt_mask_mode(false, int(line)); }
inline void set_mask_count(VT_LINE) { vt_mask_mode(true, int(line)); }
inline int64_t get_subblockid() { return 0; }
inline int64_t get_subblockdim() { return 1; }

#define VT_DEFINE_REDUCTION_WITH(op, Mode)                                                         \
  template <class T> void op(vt::Ub<T> d, vt::Ub<T> a, VT_REDUCTION_STRIDES, Mode mode, VT_LINE) { \
    VT_CHECKED(op, T, {vt::at(d), 0, d_rs}, VT_A, {}, 0, mode);                                         \
  }
VT_DEFINE_REDUCTION_WITH(vcadd, bool)
VT_DEFINE_REDUCTION_WITH(vcmax, Order_t)
VT_DEFINE_REDUCTION_WITH(vcmin, Order_t)

// Huawei's own library calls these two with a pair of stride modes, always false.
#define VT_DEFINE_WITH_STRIDE_MODES(op)                                                                                       \
  template <class T, class S> void op(vt::Ub<T> d, vt::Ub<T> a, S scalar, VT_UNARY_STRIDES, bool first, bool second, VT_LINE) { \
    VT_CHECKED(op, T, VT_D, VT_A, {}, VT_SCALAR(T), first || second);                                                         \
  }
VT_DEFINE_WITH_STRIDE_MODES(vmaxs)
VT_DEFINE_WITH_STRIDE_MODES(vmins)

template <class T> void vshr(vt::Ub<T> d, vt::Ub<T> a, vt::Int bits, VT_UNARY_STRIDES, bool round, VT_LINE) {
  VT_CHECKED(vshr, T, VT_D, VT_A, {}, double(bits), round);
}

template <class T, class B> void vsel(vt::Ub<T> d, vt::Ub<T> a, vt::Ub<B> b, VT_BINARY_STRIDES, int mode, VT_LINE) {
  VT_CHECKED(vsel, T, VT_D, VT_A, VT_B, 0, mode);
}

#define VT_DEFINE_SCALAR_COMPARISON(name, which)                                                                           \
  template <class D, class T, class S> void vcmpvs_##name(vt::Ub<D> d, vt::Ub<T> a, S scalar, VT_UNARY_STRIDES, VT_LINE) { \
    VT_REQUIRE(vcmpvs_##name, T);                                                                                          \
    VT_ISSUE(vcmpvs, T, T, VT_D, VT_A, {}, VT_SCALAR(T), vt::which);                                                       \
  }
VT_COMPARISONS(VT_DEFINE_SCALAR_COMPARISON)

VT_DEFINE_SCATTER(scatter_vnchwconv_b32, uint32_t)

template <class T> void vbrcb(vt::Ub<T> d, vt::Ub<T> a, vt::Int d_bs, vt::Int d_rs, vt::Int n, VT_LINE) {
  VT_CHECKED(vbrcb, T, VT_D, {vt::at(a)});
}

template <class T> void vgather(vt::Ub<T> d, vt::Ub<uint32_t> offsets, vt::Int base, vt::Int d_rs, vt::Int n, VT_LINE) {
  VT_CHECKED(vgather, T, {vt::at(d), 1, d_rs}, {vt::at(offsets)}, {base});
}

template <class T>
void vreducev2(vt::Ub<T> d, vt::Ub<T> a, vt::Ub<T> b, vt::Int n, vt::Int a_bs, int pattern, vt::Int a_rs, vt::Int b_rs, VT_LINE) {
  VT_CHECKED(vreducev2, T, {vt::at(d)}, VT_A, {vt::at(b), 0, b_rs}, 0, pattern);
}
inline int64_t get_rsvd_cnt() { return vt_result(vt::kLanesPicked); }
inline int64_t get_acc_val() { return vt_result(vt::kAccumulator); }

#define VT_DEFINE_ATOMIC(name, operation, type) inline void set_atomic_##name(VT_LINE) { vt_atomic(operation, int(type), int(line)); }
VT_DEFINE_ATOMIC(add, vt::kAtomicAdd, -1) VT_DEFINE_ATOMIC(max, vt::kAtomicMax, -1) VT_DEFINE_ATOMIC(min, vt::kAtomicMin, -1)
VT_DEFINE_ATOMIC(f32, -1, vt::Type::float32) VT_DEFINE_ATOMIC(f16, -1, vt::Type::float16) VT_DEFINE_ATOMIC(bf16, -1, vt::Type::bfloat16)
VT_DEFINE_ATOMIC(s32, -1, vt::Type::int32) VT_DEFINE_ATOMIC(s16, -1, vt::Type::int16) VT_DEFINE_ATOMIC(s8, -1, vt::Type::int8)

// A message has its mode in bits 4 and 5, and its flag in bits 8 to 11.
inline void ffts_cross_core_sync(pipe_t pipe, uint64_t message, VT_LINE) { vt_cross_core(true, pipe, message >> 4 & 3, message >> 8 & 15, int(line)); }
inline void wait_flag_dev(vt::Int flag, VT_LINE) { vt_cross_core(false, PIPE_S, 0, flag, int(line)); }

enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
template <class Address> void dcci(Address address, int lines, int = CACHELINE_ALL) { vt_write_back(lines, vt::at(address)); }

inline void set_mov_pad_val(uint64_t bits, VT_LINE) { vt_padding(bits, int(line)); }

#define VT_DEFINE_BYTE_COPY(op, To, From, bits)                                                                            \
  template <class T, class U>                                                                                              \
  void op##_align_b##bits(vt::To<T> d, vt::From<U> s, vt::Int, vt::Int bursts, vt::Int bytes, vt::Int left, vt::Int right, \
                          vt::Int s_gap, vt::Int d_gap, VT_LINE) {                                                         \
    vt_copy({vt::Op::op, int(line), vt::at(d), vt::at(s), bursts, bytes, s_gap, d_gap, bits / 8, left, right});                      \
  }
#define VT_DEFINE_BYTE_COPIES(bits) \
  VT_DEFINE_BYTE_COPY(copy_gm_to_ubuf, Ub, Gm, bits) VT_DEFINE_BYTE_COPY(copy_ubuf_to_gm, Gm, Ub, bits)
VT_DEFINE_BYTE_COPIES(8)
VT_DEFINE_BYTE_COPIES(16)
VT_DEFINE_BYTE_COPIES(32)
