// The manual's rules on operands that share memory. Within a repeat, a source and the output coincide or lie apart,
// and no repeat reads an earlier one's output, except to accumulate through the second source.
#pragma once
#include "ports.h"

namespace vt {

inline void report_overlap(const Instruction& in, const char* what, int64_t address) {
  machine->findings.fault("overlap", {in.line, address, PIPE_V}, in.op, " ", what);
}

constexpr const char* kReadsEarlierOutput = "reads in one repeat what it wrote in an earlier one";
constexpr const char* kPartlyOverlaps = "has a source and an output that overlap without coinciding";
constexpr const char* kOverItsSource = " over its own source, which the manual does not allow";

// Follows the blocks of one instruction, repeat by repeat.
class OverlapMarks {
 public:
  OverlapMarks() : marks_(machine->overlap_marks), clock_(machine->overlap_clock), begun_(clock_ += kPositions) {}

  void next_repeat() { clock_ += kPositions; }
  void write(int position, int64_t block) { marks_[block] = clock_ + position; }
  bool was_written(int64_t block) const { return marks_[block] > begun_; }
  // The position at which this repeat writes the block, or a negative number.
  int64_t position_of(int64_t block) const { return marks_[block] - clock_; }

 private:
  static constexpr int kPositions = 16;
  std::vector<int64_t>& marks_;
  int64_t& clock_;
  int64_t begun_;
};

inline void check_overlap(const Sweep& sweep, const Port& dst, const Port& source, bool may_accumulate) {
  if (!machine->launch.analyse || source.last_block < dst.first_block || dst.last_block < source.first_block) return;
  const Operand &to = dst.operand, &from = source.operand;
  const bool alike = to.address == from.address && to.block_stride == from.block_stride && to.repeat_stride == from.repeat_stride;
  if (alike && dst.size == source.size && dst.is_spread()) return;
  const Instruction& in = sweep.in;
  OverlapMarks marks;
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
    marks.next_repeat();
    source.each_block(repeat, [&](int, int64_t block) {
      if (marks.was_written(block) && !may_accumulate) report_overlap(in, kReadsEarlierOutput, block * kBlockBytes);
    });
    dst.each_block(repeat, [&](int position, int64_t block) { marks.write(position, block); });
    source.each_block(repeat, [&](int position, int64_t block) {
      const int64_t written_at = marks.position_of(block);
      if (written_at < 0 || (written_at == position && dst.size == source.size)) return;
      if (dst.size == source.size) return report_overlap(in, kPartlyOverlaps, block * kBlockBytes);
      // AKG's storage planner does this in kernels that have shipped, so it is in doubt rather than surely wrong.
      const Place place{in.line, to.address, PIPE_V};
      if (dst.size > source.size) machine->findings.warn<1>("in-place conversion", place, "vconv widens", kOverItsSource);
      else machine->findings.warn("in-place conversion", place, "vconv narrows", kOverItsSource);
    });
  }
}

// For an output that is packed, `bytes` for each repeat and `step` apart. It may replace its own repeat's source.
inline void check_packed_overlap(const Sweep& sweep, const Port& source, int64_t address, int64_t step, int64_t bytes) {
  const int64_t end = address + (sweep.repeats - 1) * step + bytes;
  if (!machine->launch.analyse || end <= source.operand.address || address / kBlockBytes > source.last_block) return;
  OverlapMarks marks;
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat, address += step) {
    marks.next_repeat();
    source.each_block(repeat, [&](int, int64_t block) {
      if (marks.was_written(block)) report_overlap(sweep.in, kReadsEarlierOutput, block * kBlockBytes);
    });
    const int64_t last = std::min((address + bytes - 1) / kBlockBytes, source.last_block);
    for (int64_t block = std::max<int64_t>(address / kBlockBytes, 0); block <= last; ++block) marks.write(0, block);
  }
}

inline void require_output_stride(const Sweep& sweep, const Port& dst) {
  if (!dst.operand.block_stride && dst.blocks() > 1)
    stop("zero stride", {sweep.in.line, dst.operand.address}, sweep.in.op, " has an output block stride of 0, which is undefined");
}

}  // namespace vt
