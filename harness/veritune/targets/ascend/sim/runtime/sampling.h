// A launch on a batch that is too large to hold: only some rows are kept, and only some blocks run.
#pragma once
#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace vt {

// What a dry run learns of a block. Blocks of one kind issue the same instructions, and so have the same hash.
struct Footprint {
  uint64_t hash;
  int64_t first_row, stop_row;  // of its stores
};

// sampling.py mirrors this layout.
struct Sampling {
  const int64_t *row_bytes, *first_rows;  // of each argument; one with no rows has 0, and is held whole
  const int64_t* edges;                   // the start and the stop of each run of rows that is held
  int64_t edge_count;
  const bool* skipped;    // for each block
  int64_t* repeats;       // for each block that runs, which a dry run cannot count
  Footprint* footprints;  // for each block in a dry run, which executes no vector instruction; or else null
  int64_t unwritten_row;  // that a dry run has found, or -1
  int64_t joins_cores;    // whether it has found blocks that wait for each other
};

class Samples {
 public:
  Samples(Sampling* sampling, int arguments) : sampling_(sampling), stored_(arguments) {}

  bool is_on() const { return sampling_; }
  bool is_dry() const { return sampling_ && sampling_->footprints; }
  bool skips(int block) const { return sampling_ && sampling_->skipped[block]; }
  bool is_partial(int argument) const { return sampling_ && sampling_->row_bytes[argument]; }

  // Calls f with the offset and the size of each part of these bytes that is held.
  template <class F> void each_held(int argument, int64_t offset, int64_t size, F f) const {
    if (!is_partial(argument)) return f(offset, size);
    for (int64_t i = 0; i < sampling_->edge_count; i += 2) {
      const int64_t start = std::max(offset, offset_of(argument, sampling_->edges[i]));
      const int64_t stop = std::min(offset + size, offset_of(argument, sampling_->edges[i + 1]));
      if (start < stop) f(start, stop - start);
    }
  }

  bool holds_any(int argument, int64_t offset, int64_t size) const {
    bool found = false;
    each_held(argument, offset, size, [&](int64_t, int64_t) { found = true; });
    return found;
  }

  void note_work(int block, int line, int64_t amount) {
    if (is_dry()) sampling_->footprints[block].hash = (sampling_->footprints[block].hash * kPrime + line) * kPrime + amount;
  }

  void note_repeats(int block, int64_t count) {
    if (sampling_) sampling_->repeats[block] = count;
  }

  void note_join() {
    if (is_dry()) sampling_->joins_cores = true;
  }

  void note_store(int block, int argument, int64_t offset, int64_t size) {
    if (!is_dry() || !is_partial(argument) || size <= 0) return;
    Footprint& footprint = sampling_->footprints[block];
    footprint.first_row = std::min(footprint.first_row, row_of(argument, offset));
    footprint.stop_row = std::max(footprint.stop_row, row_of(argument, offset + size - 1) + 1);
    auto& runs = stored_[argument];
    int64_t start = offset, stop = offset + size;
    for (auto run = runs.lower_bound(start); run != runs.end() && run->second <= stop; run = runs.erase(run))
      start = std::min(start, run->second), stop = std::max(stop, run->first);
    runs[stop] = start;
  }

  void note_unwritten(int argument, int64_t size) {
    const auto& runs = stored_[argument];
    const int64_t first_gap = runs.empty() || runs.begin()->second ? 0 : runs.begin()->first;
    if (is_dry() && first_gap < size) sampling_->unwritten_row = row_of(argument, first_gap);
  }

 private:
  static constexpr uint64_t kPrime = 1099511628211;

  int64_t offset_of(int argument, int64_t row) const { return (row - sampling_->first_rows[argument]) * sampling_->row_bytes[argument]; }
  int64_t row_of(int argument, int64_t offset) const { return sampling_->first_rows[argument] + offset / sampling_->row_bytes[argument]; }

  Sampling* sampling_;
  std::vector<std::map<int64_t, int64_t>> stored_;  // each argument's runs of written bytes: the start, by the stop
};

}  // namespace vt
