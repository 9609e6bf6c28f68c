// The cycle model of one core. The scalar unit issues instructions in order into one queue per pipe, and the pipes
// overlap as far as flags and barriers let them. Every constant comes from the chip's data file.
#pragma once
#include <algorithm>
#include <array>
#include <deque>

#include "chip.h"
#include "report.h"

namespace vt {

struct Span {
  int block, pipe, line;
  const char* name;
  double start, end;
};

class Cycles {
 public:
  Cycles(const Chip& chip, bool timeline) : chip_(chip), recording_(timeline) {}

  void start_block(int block) {
    block_ = block;
    free_ = drained_ = busy = {};
    for (auto& queue : queues_) queue.clear();
  }

  void scalar(double cycles, int line) { occupy(PIPE_S, free_[PIPE_S], cycles, 0, "scalar", line); }

  // The pipe is held for `cycles`; the result is there `latency` later, which only a flag or a barrier waits for.
  // Returns when it starts.
  double instruction(int pipe, double cycles, double latency, const char* name, int line) {
    const double start = enqueue(pipe, chip_.issue, line);
    occupy(pipe, start, cycles, latency, name, line);
    return start;
  }

  // Returns when the flag is raised.
  double signal(int pipe, int line) { return std::max(enqueue(pipe, chip_.sync, line), drained_[pipe]); }

  void wait_until(int pipe, double time, int line) { free_[pipe] = std::max(enqueue(pipe, chip_.sync, line), time); }

  void barrier(int pipe, int line) {
    if (pipe == PIPE_ALL) wait_until(PIPE_S, end(), line);
    else wait_until(pipe, drained_[pipe], line);
  }

  double scalar_time() const { return free_[PIPE_S]; }

  double end() const {
    return std::max(*std::max_element(free_.begin(), free_.end()), *std::max_element(drained_.begin(), drained_.end()));
  }

  std::array<double, kPipes> busy;  // while any instruction is under way, which is how Huawei's profiler counts
  std::vector<Span> timeline;

 private:
  static constexpr size_t kMaxSpans = 200000;

  // Returns when the pipe can start on the new entry. A full queue stalls the scalar unit.
  double enqueue(int pipe, double issue_cycles, int line) {
    auto& queue = queues_[pipe];
    if (queue.size() >= chip_.queue_depth) {
      free_[PIPE_S] = std::max(free_[PIPE_S], queue.front());
      queue.pop_front();
    }
    scalar(issue_cycles, line);
    queue.push_back(std::max(free_[pipe], free_[PIPE_S]));
    return queue.back();
  }

  void occupy(int pipe, double start, double cycles, double latency, const char* name, int line) {
    free_[pipe] = start + cycles;
    const double done = std::max(drained_[pipe], free_[pipe] + latency);
    busy[pipe] += done - std::max(start, drained_[pipe]);
    drained_[pipe] = done;
    if (!recording_) return;
    if (pipe == PIPE_S && last_scalar_ < timeline.size() && timeline[last_scalar_].block == block_ &&
        timeline[last_scalar_].end == start) {
      timeline[last_scalar_].end = free_[pipe];
    } else if (timeline.size() < kMaxSpans) {
      if (pipe == PIPE_S) last_scalar_ = timeline.size();
      timeline.push_back({block_, pipe, line, name, start, free_[pipe]});
    }
  }

  const Chip& chip_;
  std::array<double, kPipes> free_, drained_;
  std::array<std::deque<double>, kPipes> queues_;
  bool recording_;
  int block_ = 0;
  size_t last_scalar_ = -1;
};

}  // namespace vt
