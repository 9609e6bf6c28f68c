// Finds pairs of UB accesses, at least one a write, that nothing orders. It uses vector clocks, so a chain of flags counts.
//
// A pipe starts its instructions in order but may overlap them, so even two on one pipe need a barrier; only the
// scalar unit finishes each access before its next. What the scalar unit has waited for holds for all it issues later.
#pragma once
#include <algorithm>
#include <array>

#include "report.h"

namespace vt {

// For each pipe, the number of its last instruction that is known to have finished.
using Clock = std::array<uint32_t, kPipes>;

class Hazards {
 public:
  Hazards(int64_t ub_bytes, Faults& faults) : blocks_(ub_bytes / kBlockBytes), faults_(faults) {}

  void start_block() {
    for (auto& accesses : blocks_) accesses.clear();
    finished_ = {};
    issued_ = {1, 0, 0, 0};
  }

  void issue(int pipe) {
    join(finished_[pipe], finished_[PIPE_S]);
    ++issued_[pipe];
  }

  Clock signal(int pipe) {
    Clock clock = finished_[pipe];
    join(clock, finished_[PIPE_S]);
    clock[pipe] = issued_[pipe];
    if (pipe == PIPE_S) ++issued_[PIPE_S];
    return clock;
  }

  void receive(int pipe, const Clock& clock) { join(finished_[pipe], clock); }

  void barrier(int pipe) {
    if (pipe != PIPE_ALL) {
      if (pipe != PIPE_S) finished_[pipe][pipe] = issued_[pipe];
      return;
    }
    finished_.fill(issued_);
    ++issued_[PIPE_S];
  }

  // Records that the latest instruction of `pipe` touches the `bytes` (a bit each) of one 32-byte block.
  void touch(int pipe, int64_t address, uint32_t bytes, bool write, int line) {
    auto& accesses = blocks_[address / kBlockBytes];
    const Access now{bytes, issued_[pipe], line, uint8_t(pipe), write};
    size_t kept = 0;
    uint32_t merged = 0;
    for (Access past : accesses) {
      const bool own = past.pipe == pipe && (pipe == PIPE_S || past.number == now.number);
      if ((past.bytes & bytes) && (write || past.write) && !own && past.number > finished_[pipe][past.pipe])
        report(past, now, address);
      // Whatever is ordered after a write, or after a pipe's later read, is ordered after what that replaced.
      if (write || (!past.write && past.pipe == pipe)) past.bytes &= ~bytes;
      if (own && past.number == now.number && past.write == write && past.line == line) merged |= past.bytes;
      else if (past.bytes) accesses[kept++] = past;
    }
    accesses.resize(kept);
    accesses.push_back(now);
    accesses.back().bytes |= merged;
  }

 private:
  struct Access {
    uint32_t bytes, number;
    int line;
    uint8_t pipe;
    bool write;
  };

  static void join(Clock& into, const Clock& other) {
    for (int pipe = 0; pipe < kPipes; ++pipe) into[pipe] = std::max(into[pipe], other[pipe]);
  }

  void report(const Access& past, const Access& now, int64_t address) {
    if (!faults_.is_new("hazard", now.line, past.line)) return;
    const int64_t byte = address / kBlockBytes * kBlockBytes + __builtin_ctz(past.bytes & now.bytes);
    faults_.add({"hazard",
                 text(kPipeNames[now.pipe], now.write ? " writes" : " reads", " what ", kPipeNames[past.pipe],
                      past.write ? " writes" : " reads", " on line ", past.line, ", and no flag or barrier orders them"),
                 now.line, byte, past.line});
  }

  std::vector<std::vector<Access>> blocks_;
  std::array<Clock, kPipes> finished_;
  Clock issued_;
  Faults& faults_;
};

}  // namespace vt
