// What the runtime needs of a chip's data file. simulator.py asks for these names, and fills them in.
#pragma once
#include "abi.h"

// clang-format off
#define VT_CHIP_FACTS(X) \
  X(cores) X(ub_bytes) X(saturates) X(events) X(reserved_events) X(repeat_stride_bits) X(skips_empty) X(zero_reduction_stride) \
  X(scalar_reads_global) X(mask_starts_full) X(mask_is_barrier) \
  X(issue) X(sync) X(loop) X(scalar_access) X(queue_depth) X(vector_minimum) X(vector_latency) X(read_write_conflict) \
  X(dma_issue) X(dma_burst) X(load_latency) X(store_latency) X(load_bytes_per_cycle) X(store_bytes_per_cycle) \
  X(l2_bytes_per_core) X(l2_load_bytes_per_cycle) X(shared_load_bytes_per_cycle) X(mask_write) X(library_call) X(start)
// clang-format on

namespace vt {

#define VT_FACT(name) double name;
struct Chip {
  VT_CHIP_FACTS(VT_FACT)
  double per_repeat[int(Op::count)][2];  // cycles for 32-bit lanes, then for narrower ones
};

}  // namespace vt
