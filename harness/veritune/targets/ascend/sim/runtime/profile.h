// Where each core's cycles go. For every pipe, its work and its waits add up to the core's time.
#pragma once
#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <utility>

#include "report.h"

namespace vt {

// A pipe cannot go on `until` then, because of the pipe `on`. `how` is "flag", "barrier", "queue", "issue", "cores" or "end".
struct Hold {
  double until = 0;
  int on = PIPE_S;
  const char* how = "issue";
  int line = 0;
};

// How busy each pipe is over time. The bins double in width whenever the time outgrows them.
class Activity {
 public:
  void add(int pipe, double from, double to) {
    while (to >= width * kBins) widen();
    for (int bin = from / width; bin * width < to; ++bin)
      busy[pipe][bin] += std::min(to, (bin + 1) * width) - std::max(from, bin * width);
  }

  static constexpr int kBins = 512;
  std::array<std::array<double, kBins>, kPipes> busy = {};
  double width = 1;

 private:
  void widen() {
    for (auto& bins : busy)
      for (int bin = 0; bin < kBins; ++bin) bins[bin] = 2 * bin < kBins ? bins[2 * bin] + bins[2 * bin + 1] : 0;
    width *= 2;
  }
};

struct CoreAccount {
  double end = 0;  // of the blocks that it has finished
  Activity activity;
  std::map<std::tuple<int, int, const char*>, std::array<double, 3>> work;       // count, cycles and conflicts, by pipe, line and name
  std::map<std::tuple<int, int, const char*, int>, std::array<double, 3>> idle;  // cycles, first and last, by pipe and the hold's pipe, kind and line
};

class Profile {
 public:
  // Only the activity is kept unless `detailed`.
  Profile(int cores, bool detailed) : cores_(std::make_shared<std::vector<CoreAccount>>(cores)), detailed_(detailed) {}

  // A block goes to the core that is free first, as in estimate.py.
  void start_block(size_t block) {
    core_ = block < cores_->size() ? &(*cores_)[block] : &*std::min_element(cores_->begin(), cores_->end(), is_earlier);
    accounted_ = {};
    for (auto& holds : holds_) holds.clear();
  }

  void hold(int pipe, const Hold& hold) {
    auto& holds = holds_[pipe];
    if (detailed_ && hold.until > (holds.empty() ? accounted_[pipe] : holds.back().until)) holds.push_back(hold);
  }

  // An instruction keeps the pipe busy from `from`, when it starts or the one before it has finished.
  void work(int pipe, double from, double to, double conflicts, const char* name, int line) {
    core_->activity.add(pipe, core_->end + from, core_->end + to);
    if (!detailed_) return;
    for (const Hold& hold : holds_[pipe]) idle(pipe, std::min(hold.until, from), hold);
    holds_[pipe].clear();
    accounted_[pipe] = to;
    auto& [count, cycles, in_conflicts] = core_->work[{pipe, line, name}];
    ++count, cycles += to - from, in_conflicts += conflicts;
  }

  void end_block(double end, int last_pipe) {
    for (int pipe = 0; detailed_ && pipe < kPipes; ++pipe) idle(pipe, end, {end, last_pipe, "end", 0});
    core_->end += end;
  }

  const CoreAccount& slowest_core() const { return *std::max_element(cores_->begin(), cores_->end(), is_earlier); }

 private:
  static bool is_earlier(const CoreAccount& a, const CoreAccount& b) { return a.end < b.end; }

  void idle(int pipe, double until, const Hold& hold) {
    const double from = accounted_[pipe];
    if (until <= from) return;
    auto& [cycles, first, last] = core_->idle[{pipe, hold.on, hold.how, hold.line}];
    if (!cycles) first = core_->end + from;
    cycles += until - from;
    last = core_->end + until;
    accounted_[pipe] = until;
  }

  std::shared_ptr<std::vector<CoreAccount>> cores_;  // shared with the copy that a paused block keeps
  CoreAccount* core_ = nullptr;
  bool detailed_;
  std::array<double, kPipes> accounted_ = {};
  std::array<std::vector<Hold>, kPipes> holds_;  // since each pipe's last instruction, the earliest first
};

}  // namespace vt
