// Which loads the L2 cache serves. It starts with only what the caller says that earlier kernels have left in it.
#pragma once
#include "chip.h"
#include "global_memory.h"

namespace vt {

class Cache {
 public:
  // The bytes that an access brings in from the memory, and those that it finds in the cache. Some of
  // these are `shared`: another block has touched them.
  struct Traffic {
    int64_t fetched, found, shared;
  };

  Cache(const Chip& chip, const Buffer* buffers, int count) : room_(chip.l2_bytes_per_core), lines_(count) {
    for (int i = 0; i < count; ++i)
      lines_[i].assign(std::min(buffers[i].size / kLineBytes + 2, kMostLines), {buffers[i].is_cached ? kEarlierKernel : kNobody});
  }

  // Blocks really run side by side, so each has its share of the room, and finds whatever another has touched.
  Traffic access(int block, int64_t address, int64_t size, bool load) {
    auto& lines = lines_[(address >> kArgumentShift) - 1];
    const int64_t start = address % (int64_t(1) << kArgumentShift), end = start + size;
    Traffic traffic{};
    for (int64_t at = start / kLineBytes * kLineBytes; at < end; at += kLineBytes) {
      Line& line = lines[at / kLineBytes % kMostLines];
      const uint32_t lap = at / kLineBytes / kMostLines;
      if (line.lap != lap) line.block = kNobody;
      const bool evicted = line.block == block && (lines_taken_ - line.last_used) * kLineBytes > room_;
      if (line.block == kNobody || evicted) {
        ++lines_taken_;
        traffic.fetched += kLineBytes;
      } else {
        const int64_t bytes = std::min(end, at + kLineBytes) - std::max(start, at);
        traffic.found += bytes;
        if (line.block != block && line.block != kEarlierKernel) traffic.shared += bytes;
      }
      line = {block, lines_taken_, lap};
    }
    if (load) loads = {loads.fetched + traffic.fetched, loads.found + traffic.found};
    return traffic;
  }

  Traffic loads{};

 private:
  static constexpr int64_t kLineBytes = 128;  // what Huawei's profiler counts as one hit or miss
  static constexpr int64_t kMostLines = 1 << 21;  // of one argument, and more than any chip's cache has
  static constexpr int kNobody = -1, kEarlierKernel = -2;

  struct Line {
    int block;
    uint32_t last_used;  // `lines_taken_` at that time
    uint32_t lap;        // which of the lines that share this entry it is
  };

  double room_;
  std::vector<std::vector<Line>> lines_;
  uint32_t lines_taken_ = 0;
};

}  // namespace vt
