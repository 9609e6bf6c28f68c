// Finds pairs of UB accesses, at least one a write, that nothing orders. It uses vector clocks, so a chain of flags counts.
//
// A pipe starts its instructions in order but may overlap them, so even two on one pipe need a barrier; only the
// scalar unit finishes each access before its next. What the scalar unit has waited for holds for all it issues later.
// Two pipes conflict anywhere in a 32-byte block. Two vector instructions conflict only on the bytes that they touch.
// Huawei's sanitizer also has a rule that no instruction reads a byte that nothing wrote.
// With `auto_sync`, a conflict that Huawei's compiler would order gets its flag or barrier, and is not reported.
#pragma once
#include <algorithm>
#include <array>

#include "report.h"

namespace vt {

// For each pipe, the number of its last instruction that is known to have finished.
using Clock = std::array<uint32_t, kPipes>;

class Hazards {
 public:
  Hazards(int64_t ub_bytes, Findings& findings)
      : latest_(ub_bytes / kBlockBytes), partial_(latest_.size()), written_(latest_.size()), findings_(&findings) {}

  // Numbers go on rising from block to block, so there is nothing to clear.
  void start_block() {
    barrier(PIPE_ALL);
    for (auto& lines : lines_) lines.clear();
    std::fill(written_.begin(), written_.end(), Written{});
  }

  void issue(int pipe, int line) {
    works_in_place = false;
    ++instruction_;
    if (pipe == PIPE_S && line == scalar_line_) return;
    // An instruction cannot issue before its scalar operand has been read, which the line that they share shows.
    if (line == scalar_line_) scalar_reads_done_ = issued_[PIPE_S];
    scalar_line_ = pipe == PIPE_S ? line : -1;
    join(finished_[pipe], finished_[PIPE_S]);
    ++issued_[pipe];
    if (lines_[pipe].empty() || lines_[pipe].back().second != line) lines_[pipe].emplace_back(issued_[pipe], line);
  }

  Clock signal(int pipe) {
    Clock clock = finished_[pipe];
    join(clock, finished_[PIPE_S]);
    clock[pipe] = issued_[pipe];
    scalar_line_ = -1;
    return clock;
  }

  void receive(int pipe, const Clock& clock) { join(finished_[pipe], clock); }

  void barrier(int pipe) {
    if (pipe == PIPE_ALL) finished_.fill(issued_);
    else finished_[pipe][pipe] = issued_[pipe];
    scalar_line_ = -1;
  }

  // Orders the latest instruction of `pipe` after what `other` has been given, if auto-sync does. Returns whether it does.
  bool adds_sync(int pipe, int other) {
    if (!auto_sync || !(pipe == PIPE_S || other == PIPE_S || (pipe == PIPE_V && other == PIPE_V))) return false;
    if (pipe == other) finished_[pipe][pipe] = issued_[pipe] - 1;
    else receive(pipe, signal(other));
    added_waits[other] = true;
    return true;
  }

  // The bytes of UB that any block has touched, in whole blocks of 32.
  int64_t bytes_touched() const { return kBlockBytes * std::count_if(latest_.begin(), latest_.end(), any_of); }

  uint32_t latest(int pipe) const { return issued_[pipe]; }
  uint32_t finished(int pipe, int seen_from) const { return finished_[seen_from][pipe]; }

  int line_of(int pipe, uint32_t number) const {
    const auto after = std::partition_point(lines_[pipe].begin(), lines_[pipe].end(), [&](auto run) { return run.first <= number; });
    return after[-1].second;
  }

  // Records that the latest instruction of `pipe` touches all of some blocks; `each_block(f)` calls f with their numbers.
  // An instruction must record its writes first, or its own reads would hide an earlier one's.
  template <class Blocks> void touch_blocks(int pipe, bool write, Blocks each_block) {
    const Slots limit = limits(pipe, write);
    Slots own = {}, unordered = {};
    own[slot(pipe, false)] = own[slot(pipe, true)] = issued_[pipe];
    const Slots* latest = latest_.data();
    each_block([&](int64_t block) { unordered |= Slots((latest[block] > limit) & (latest[block] != own)); });
    if (any_of(unordered)) each_block([&](int64_t block) { examine(pipe, write, block, kWhole); });
    uint32_t* numbers = reinterpret_cast<uint32_t*>(latest_.data()) + slot(pipe, write);
    each_block([numbers, number = issued_[pipe]](int64_t block) { numbers[block * 2 * kPipes] = number; });
    check_written(pipe, write, kWhole, each_block);
  }

  // The same for the `bytes`, a bit each, of one block.
  void touch_bytes(int pipe, bool write, int64_t block, uint32_t bytes) {
    examine(pipe, write, block, bytes);
    check_written(pipe, write, bytes, [&](auto f) { f(block); });
    if (pipe == PIPE_V && bytes != kWhole) note_partial(write, block, bytes);
    latest_[block][slot(pipe, write)] = issued_[pipe];
  }

  bool auto_sync = false;
  std::array<bool, kPipes> added_waits = {};  // the pipes that auto-sync makes the latest instruction wait for
  bool works_in_place = false;  // whether the latest instruction reads what it writes, which is then the thing to report

 private:
  // For each pipe, the numbers of its latest read and its latest write of a block. Whatever is ordered after one of
  // them is ordered after the pipe's earlier ones.
  typedef uint32_t Slots __attribute__((vector_size(2 * kPipes * sizeof(uint32_t))));
  static int slot(int pipe, bool write) { return 2 * pipe + write; }
  static constexpr uint32_t kWhole = ~0u;

  struct Partial {
    uint32_t bytes, number;
    bool write;
  };

  // An instruction records its writes before its reads, which must see only the bytes from `before_writer`.
  struct Written {
    uint32_t bytes, before_writer, writer;
  };

  static bool any_of(const Slots& slots) {
    uint32_t any = 0;
    for (int i = 0; i < 2 * kPipes; ++i) any |= slots[i];
    return any;
  }

  static void join(Clock& into, const Clock& other) {
    for (int pipe = 0; pipe < kPipes; ++pipe) into[pipe] = std::max(into[pipe], other[pipe]);
  }

  // An access conflicts with any whose number is above these.
  Slots limits(int pipe, bool write) const {
    Slots limit;
    for (int other = 0; other < kPipes; ++other) {
      const uint32_t finished = pipe == PIPE_S && other == PIPE_S ? kWhole : finished_[pipe][other];
      limit[slot(other, true)] = finished;
      limit[slot(other, false)] = write ? finished : kWhole;
    }
    return limit;
  }

  bool is_partial(int64_t block, uint32_t number, bool write) const {
    const auto& accesses = partial_[block];
    return std::any_of(accesses.begin(), accesses.end(), [&](Partial past) { return past.number == number && past.write == write; });
  }

  void examine(int pipe, bool write, int64_t block, uint32_t bytes) {
    const auto is_unordered = [&](int other, uint32_t number) {
      return number > finished_[pipe][other] && !(other == pipe && (pipe == PIPE_S || number == issued_[pipe]));
    };
    for (int other = 0; other < kPipes; ++other)
      for (int wrote = 1; wrote >= !write; --wrote) {
        const uint32_t number = latest_[block][slot(other, wrote)];
        if (other == PIPE_S && !wrote && number <= scalar_reads_done_) continue;
        if (is_unordered(other, number) && !(pipe == PIPE_V && other == PIPE_V && is_partial(block, number, wrote)))
          report(pipe, write, other, wrote, number, block, bytes);
      }
    if (pipe != PIPE_V) return;
    for (Partial past : partial_[block])
      if ((past.bytes & bytes) && (write || past.write) && is_unordered(PIPE_V, past.number))
        report(pipe, write, PIPE_V, past.write, past.number, block, past.bytes & bytes);
  }

  void note_partial(bool write, int64_t block, uint32_t bytes) {
    auto& accesses = partial_[block];
    const uint32_t finished = finished_[PIPE_V][PIPE_V], replaced = latest_[block][slot(PIPE_V, write)];
    if (replaced > finished && !is_partial(block, replaced, write)) accesses.push_back({kWhole, replaced, write});
    size_t kept = 0;
    for (Partial past : accesses) {
      if (past.write == write) past.bytes &= ~bytes;
      if (past.bytes && past.number > finished) accesses[kept++] = past;
    }
    accesses.resize(kept);
    accesses.push_back({bytes, issued_[PIPE_V], write});
  }

  template <class Blocks> void check_written(int pipe, bool write, uint32_t bytes, Blocks each_block) {
    const auto earlier = [now = instruction_](const Written& known) { return known.writer == now ? known.before_writer : known.bytes; };
    Written* written = written_.data();
    if (write) return each_block([=, now = instruction_](int64_t block) { written[block] = {written[block].bytes | bytes, earlier(written[block]), now}; });
    each_block([&](int64_t block) {
      if (const uint32_t missing = bytes & ~earlier(written[block]))
        findings_->warn("unwritten read", place(pipe, block, missing), kPipeNames[pipe], " reads UB that nothing has written");
    });
  }

  void report(int pipe, bool write, int other, bool wrote, uint32_t number, int64_t block, uint32_t bytes) {
    if (adds_sync(pipe, other)) return;
    const int other_line = line_of(other, number);
    findings_->fault("hazard", place(pipe, block, bytes, other_line), kPipeNames[pipe], write && !(wrote && works_in_place) ? " writes" : " reads",
                     " what ", kPipeNames[other], wrote ? " writes" : " reads", " on line ", other_line, ", and no flag or barrier orders them");
  }

  Place place(int pipe, int64_t block, uint32_t bytes, int other_line = 0) const {
    return {lines_[pipe].back().second, block * kBlockBytes + __builtin_ctz(bytes), pipe, other_line};
  }

  std::vector<Slots> latest_;
  std::vector<std::vector<Partial>> partial_;                       // vector accesses to part of a block, until they finish
  std::vector<Written> written_;
  std::array<std::vector<std::pair<uint32_t, int>>, kPipes> lines_;  // the first number of each run of one line
  std::array<Clock, kPipes> finished_ = {};
  Clock issued_ = {};
  int scalar_line_ = -1;  // scalar accesses in a row on one line share a number
  uint32_t scalar_reads_done_ = 0, instruction_ = 0;
  Findings* findings_;
};

}  // namespace vt
