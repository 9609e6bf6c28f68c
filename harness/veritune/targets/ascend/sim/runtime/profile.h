// Where each core's cycles go. For every pipe, its work and its waits add up to the core's time.
#pragma once
#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <ostream>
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
    while (to >= width_ * kBins) widen();
    for (int bin = from / width_; bin * width_ < to; ++bin)
      busy_[pipe][bin] += std::min(to, (bin + 1) * width_) - std::max(from, bin * width_);
  }

  void write(std::ostream& json) const {
    json << "\"bin_cycles\": " << width_ << ", \"bins\": [";
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      for (int bin = 0; bin < kBins; ++bin) json << (bin ? "," : pipe ? ",[" : "[") << float(busy_[pipe][bin]);
      json << "]";
    }
    json << "]";
  }

 private:
  static constexpr int kBins = 512;

  void widen() {
    for (auto& bins : busy_)
      for (int bin = 0; bin < kBins; ++bin) bins[bin] = 2 * bin < kBins ? bins[2 * bin] + bins[2 * bin + 1] : 0;
    width_ *= 2;
  }

  std::array<std::array<double, kBins>, kPipes> busy_ = {};
  double width_ = 1;
};

class Profile {
 public:
  // Only the activity is kept unless `detailed`.
  Profile(int cores, bool detailed) : cores_(std::make_shared<std::vector<Core>>(cores)), detailed_(detailed) {}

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
    Work& work = core_->work[{pipe, line, name}];
    work = {work.count + 1, work.cycles + to - from, work.conflicts + conflicts};
  }

  void end_block(double end, int last_pipe) {
    for (int pipe = 0; detailed_ && pipe < kPipes; ++pipe) idle(pipe, end, {end, last_pipe, "end", 0});
    core_->end += end;
  }

  void write_slowest_core(std::ostream& json) const {
    const Core& core = *std::max_element(cores_->begin(), cores_->end(), is_earlier);
    json << "{\"cycles\": " << core.end << ", ";
    core.activity.write(json);
    const char* comma = "";
    json << ", \"work\": [";
    for (const auto& [key, work] : core.work)
      json << std::exchange(comma, ",") << "[" << std::get<0>(key) << "," << std::get<1>(key) << ",\"" << std::get<2>(key) << "\","
           << work.count << "," << work.cycles << "," << work.conflicts << "]";
    comma = "";
    json << "], \"idle\": [";
    for (const auto& [key, idle] : core.idle)
      json << std::exchange(comma, ",") << "[" << std::get<0>(key) << "," << std::get<1>(key) << ",\"" << std::get<2>(key) << "\","
           << std::get<3>(key) << "," << idle.cycles << "," << idle.first << "," << idle.last << "]";
    json << "]}";
  }

 private:
  struct Work {
    int64_t count;
    double cycles, conflicts;
  };
  struct Idle {
    double cycles, first, last;
  };
  struct Core {
    double end = 0;  // of the blocks that it has finished
    Activity activity;
    std::map<std::tuple<int, int, const char*>, Work> work;       // by pipe, line and name
    std::map<std::tuple<int, int, const char*, int>, Idle> idle;  // by pipe, and the hold's pipe, kind and line
  };

  static bool is_earlier(const Core& a, const Core& b) { return a.end < b.end; }

  void idle(int pipe, double until, const Hold& hold) {
    const double from = accounted_[pipe];
    if (until <= from) return;
    Idle& idle = core_->idle.try_emplace({pipe, hold.on, hold.how, hold.line}, Idle{0, core_->end + from, 0}).first->second;
    idle.cycles += until - from;
    idle.last = core_->end + until;
    accounted_[pipe] = until;
  }

  std::shared_ptr<std::vector<Core>> cores_;  // shared with the copy that a paused block keeps
  Core* core_ = nullptr;
  bool detailed_;
  std::array<double, kPipes> accounted_ = {};
  std::array<std::vector<Hold>, kPipes> holds_;  // since each pipe's last instruction, the earliest first
};

}  // namespace vt
