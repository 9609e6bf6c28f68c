// The cycle model of one core. The scalar unit issues instructions in order into one queue per pipe, and the pipes
// overlap as far as flags and barriers let them. Every constant comes from the chip's data file.
#pragma once
#include <algorithm>
#include <array>
#include <deque>

#include "chip.h"
#include "profile.h"

namespace vt {

struct Span {
  int block, pipe, line;
  const char* name;
  double start, end;
};

class Cycles {
 public:
  Cycles(const Chip& chip, int cores, bool timeline) : profile(cores, timeline), chip_(&chip), recording_(timeline) {}

  void start_block(int block) {
    block_ = block;
    free_ = drained_ = busy = {};
    for (auto& queue : queues_) queue.clear();
    stall_ = {};
    profile.start_block(block);
  }

  void end_block() { profile.end_block(end(), last_pipe()); }

  void scalar(double cycles, int line, const char* name = "scalar") { occupy(PIPE_S, free_[PIPE_S], cycles, 0, 0, name, line); }

  // The pipe is held for `cycles`; the result is there `latency` later, which only a flag or a barrier waits for.
  // Returns when it starts. `conflicts` are those of the cycles that UB's banks add.
  double instruction(int pipe, double cycles, double latency, double conflicts, const char* name, int line) {
    const double start = enqueue(pipe, chip_->issue, line);
    occupy(pipe, start, cycles, latency, conflicts, name, line);
    return start;
  }

  // Returns when the flag is raised.
  double signal(int pipe, int line) { return std::max(enqueue(pipe, chip_->sync, line), drained_[pipe]); }

  void wait(int pipe, const Hold& hold) {
    const double start = enqueue(pipe, chip_->sync, hold.line);
    free_[pipe] = std::max(start, hold.until);
    if (hold.until > start) note(pipe, hold);
  }

  void barrier(int pipe, int line) {
    if (pipe == PIPE_ALL) wait(PIPE_S, {end(), last_pipe(), "barrier", line});
    else wait(pipe, {drained_[pipe], pipe, "barrier", line});
  }

  double scalar_time() const { return free_[PIPE_S]; }

  double end() const {
    return std::max(*std::max_element(free_.begin(), free_.end()), *std::max_element(drained_.begin(), drained_.end()));
  }

  std::array<double, kPipes> busy;  // while any instruction is under way, which is how Huawei's profiler counts
  std::shared_ptr<std::vector<Span>> spans = std::make_shared<std::vector<Span>>();  // of all blocks
  Profile profile;

 private:
  static constexpr size_t kMaxSpans = 200000;

  int last_pipe() const { return std::max_element(drained_.begin(), drained_.end()) - drained_.begin(); }

  void note(int pipe, const Hold& hold) {
    profile.hold(pipe, hold);
    if (pipe == PIPE_S) stall_ = hold;
  }

  // Returns when the pipe can start on the new entry. A full queue stalls the scalar unit.
  double enqueue(int pipe, double issue_cycles, int line) {
    auto& queue = queues_[pipe];
    if (queue.size() >= chip_->queue_depth) {
      if (queue.front() > free_[PIPE_S]) note(PIPE_S, {queue.front(), pipe, "queue", line});
      free_[PIPE_S] = std::max(free_[PIPE_S], queue.front());
      queue.pop_front();
    }
    scalar(issue_cycles, line);
    // A pipe that gets its work late waits for whatever held the scalar unit up, and then for the scalar unit itself.
    profile.hold(pipe, stall_);
    profile.hold(pipe, {free_[PIPE_S], PIPE_S, "issue", line});
    queue.push_back(std::max(free_[pipe], free_[PIPE_S]));
    return queue.back();
  }

  void occupy(int pipe, double start, double cycles, double latency, double conflicts, const char* name, int line) {
    free_[pipe] = start + cycles;
    const double done = std::max(drained_[pipe], free_[pipe] + latency);
    busy[pipe] += done - std::max(start, drained_[pipe]);
    profile.work(pipe, std::max(start, drained_[pipe]), done, conflicts, name, line);
    drained_[pipe] = done;
    if (!recording_) return;
    std::vector<Span>& timeline = *spans;
    if (pipe == PIPE_S && last_scalar_ < timeline.size() && timeline[last_scalar_].block == block_ &&
        timeline[last_scalar_].end == start) {
      timeline[last_scalar_].end = free_[pipe];
    } else if (timeline.size() < kMaxSpans) {
      if (pipe == PIPE_S) last_scalar_ = timeline.size();
      timeline.push_back({block_, pipe, line, name, start, free_[pipe]});
    }
  }

  const Chip* chip_;
  std::array<double, kPipes> free_, drained_;
  std::array<std::deque<double>, kPipes> queues_;
  bool recording_;
  int block_ = 0;
  Hold stall_;  // the scalar unit's latest
  size_t last_scalar_ = -1;
};

}  // namespace vt
