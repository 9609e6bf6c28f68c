// What a compiled kernel and the simulator's runtime agree on. It includes little, since every kernel pays for it.
#pragma once
#include <stdint.h>

#if defined(__aarch64__)
typedef __fp16 half;
#else
typedef _Float16 half;
#endif

// clang-format off
#define VT_BINARY(X) X(vadd) X(vsub) X(vmul) X(vdiv) X(vmax) X(vmin) X(vmadd) X(vmaddrelu) X(vmla) X(vsel)
#define VT_UNARY(X) X(vexp) X(vln) X(vrec) X(vrsqrt) X(vsqrt) X(vabs) X(vrelu)
#define VT_WITH_SCALAR(X) X(vadds) X(vmuls) X(vmaxs) X(vmins) X(vaxpy)
#define VT_REDUCTION(X) X(vcadd) X(vcmax) X(vcmin) X(vcgadd) X(vcgmax) X(vcgmin) X(vcpadd)
#define VT_OTHER(X) X(vand) X(vor) X(vnot) X(vector_dup) X(vconv) X(vcmp) X(vcmpv) X(vtranspose) X(cmpmask) \
  X(copy_ubuf_to_ubuf) X(copy_gm_to_ubuf) X(copy_ubuf_to_gm)
#define VT_OPCODES(X) VT_BINARY(X) VT_UNARY(X) VT_WITH_SCALAR(X) VT_REDUCTION(X) VT_OTHER(X)
// clang-format on

namespace vt {

#define VT_ENUMERATOR(name) name,
enum class Op { VT_OPCODES(VT_ENUMERATOR) count };
enum class Type { f16, f32, s32, s16, u16, s8, u8 };
enum Rounding { kNearestEven, kNearestAway, kFloor, kCeil, kTruncate };
enum Comparison { kEq, kNe, kLt, kLe, kGt, kGe };

// Strides count 32-byte blocks. An address is an offset into UB; in global memory its top bits name the argument.
struct Operand {
  int64_t address, block_stride, repeat_stride;
};

struct Instruction {
  Op op;
  int line;
  Type to, from;
  int64_t repeat;
  Operand dst, a, b;
  double scalar;
  int mode;  // a Rounding or a Comparison
};

constexpr int kArgumentShift = 40;

}  // namespace vt

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_M, PIPE_MTE1, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

extern "C" {
void vt_vector(const vt::Instruction& instruction);
void vt_copy(vt::Op op, int line, int64_t to, int64_t from, int64_t bursts, int64_t length, int64_t from_gap, int64_t to_gap);
void vt_mask(uint64_t high, uint64_t low, int line);
void vt_flag(bool set, int from, int to, int event, int line);
void vt_barrier(int pipe, int line);
void* vt_scalar(bool global, int64_t address, int size, bool write, int line);
void vt_loop(int line);
int64_t vt_block(bool count);
}
