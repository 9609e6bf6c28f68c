// What a compiled kernel and the simulator's runtime agree on. It includes little, since every kernel pays for it.
#pragma once
#include <stdint.h>

// clang-format off
#define VT_BINARY(X) X(vadd) X(vsub) X(vmul) X(vmax) X(vmin) X(vdiv) X(vmadd) X(vmaddrelu) X(vmla) X(vaddrelu) X(vsubrelu) \
  X(vand) X(vor) X(vsel)
#define VT_UNARY(X) X(vexp) X(vln) X(vrec) X(vrsqrt) X(vsqrt) X(vabs) X(vrelu) X(vnot) X(vcopy)
#define VT_WITH_SCALAR(X) X(vadds) X(vmuls) X(vmaxs) X(vmins) X(vaxpy) X(vlrelu) X(vshl)
#define VT_GROUP_REDUCTION(X) X(vcgadd) X(vcgmax) X(vcgmin) X(vcpadd)
#define VT_OTHER(X) X(vcadd) X(vcmax) X(vcmin) X(vshr) X(vector_dup) X(vconv) X(vcmp) X(vcmpv) X(vcmpvs) X(cmpmask) \
  X(vtranspose) X(vnchwconv) X(vbrcb) X(vgather) X(vreducev2) X(copy_ubuf_to_ubuf) X(copy_gm_to_ubuf) X(copy_ubuf_to_gm)
#define VT_OPCODES(X) VT_BINARY(X) VT_UNARY(X) VT_WITH_SCALAR(X) VT_GROUP_REDUCTION(X) VT_OTHER(X)
// clang-format on

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_M, PIPE_MTE1, PIPE_ALL };
enum Order_t { VALUE_INDEX, INDEX_VALUE, ONLY_VALUE, ONLY_INDEX };

namespace vt {

#if defined(__aarch64__)
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

#define VT_ENUMERATOR(name) name,
enum class Op { VT_OPCODES(VT_ENUMERATOR) count };
enum class Type { float16, bfloat16, float32, int8, uint8, int16, uint16, int32, uint32, int64 };
enum Rounding { kNearestEven, kNearestAway, kFloor, kCeil, kTruncate, kOdd };
enum Comparison { kEq, kNe, kLt, kLe, kGt, kGe };
enum Atomic { kNotAtomic, kAtomicAdd, kAtomicMax, kAtomicMin };
enum Result { kAccumulator, kLanesPicked };
enum Selection { kByRegister, kTensorOrScalar, kTensorOrTensor };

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
  int mode;  // a Rounding, a Comparison, a Selection, an Order_t or a pattern
};

// With a `unit` of 0, the length and both gaps count blocks. Otherwise the length and the gap in global memory count
// bytes, and the paddings count elements of `unit` bytes.
struct Copy {
  Op op;
  int line;
  int64_t to, from, bursts, length, from_gap, to_gap;
  int64_t unit, left_padding, right_padding;
};

// The buffers of one InitBuffer of Ascend C: `count` of `bytes` each, which a queue passes from one pipe to another.
struct Allocation {
  int64_t address, bytes, count;
  int producer, consumer, line;
};

constexpr int kArgumentShift = 36;

}  // namespace vt

extern "C" {
void vt_vector(const vt::Instruction& instruction);
void vt_copy(const vt::Copy& copy);
void vt_mask(uint64_t high, uint64_t low, int line);
void vt_mask_mode(bool counting, int line);
void vt_address_list(int number, const uint64_t* addresses, int line);
void vt_padding(uint64_t bits, int line);
void vt_flag(bool set, int from, int to, int64_t event, int line, bool by_library = false);
void vt_barrier(int pipe, int line);
void* vt_scalar(bool global, int64_t address, int size, bool write, int line);
void vt_loop(int line);
int64_t vt_block(bool count);
const void* vt_scalar_argument(int number);
void vt_atomic(int operation, int type, int line);  // -1 leaves either as it is
void vt_cross_core(bool set, int pipe, int64_t mode, int64_t flag, int line);
void vt_write_back(bool all_lines, int64_t address);
int64_t vt_result(vt::Result which);
// For Ascend C. The first returns the host's address of simulated address 0.
uint8_t* vt_use_plain_pointers(bool auto_sync);
void vt_read_argument(void* to, int64_t address, int64_t size);
void vt_allocation(const vt::Allocation& allocation);
void vt_report(bool fatal, const char* kind, const char* detail, int64_t address, int line);
}
