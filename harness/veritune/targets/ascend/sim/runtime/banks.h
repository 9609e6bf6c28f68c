// What UB's banks cost. Consecutive blocks go round 16 groups, and each 64 KiB is another bank of every group.
// In one cycle a group serves one read and one write, and a bank serves one of the two.
#pragma once
#include <numeric>

#include "ports.h"

namespace vt {

constexpr int kBankGroups = 16;
constexpr int kBankBlocks = 65536 / kBlockBytes;

// The groups that an operand meets in a repeat, a bit each, and how many of its blocks fall into the same one.
class BankUse {
 public:
  BankUse() = default;
  explicit BankUse(const Port& port) : port_(&port) {
    const int stride = port.operand.block_stride % kBankGroups, reached = kBankGroups / std::gcd(kBankGroups, stride);
    depth = port.operand.block_stride ? (port.blocks() + reached - 1) / reached : 1;
    for (int position = 0; position < port.blocks(); ++position) pattern_ |= 1u << (position * stride % kBankGroups);
  }

  uint32_t groups(int64_t repeat) const {
    const uint32_t moved = pattern_ << (port_->block_at(repeat, 0) & (kBankGroups - 1));
    return (moved | moved >> kBankGroups) & 0xFFFF;
  }

  int64_t bank(int64_t repeat) const { return port_->block_at(repeat, 0) / kBankBlocks; }

  int depth = 0;

 private:
  const Port* port_ = nullptr;
  uint32_t pattern_ = 0;
};

// The mean cycles of a repeat, over as many repeats as the pattern takes to recur. `dst` may be null.
inline double bank_cycles(const Sweep& sweep, const Port* dst, const Port* const* sources, int source_count) {
  if (!machine->launch.analyse || !sweep.repeats) return 0;
  const BankUse written = dst ? BankUse(*dst) : BankUse();
  BankUse read[3];
  int64_t strides = kBankGroups | (dst ? dst->operand.repeat_stride : 0);
  for (int i = 0; i < source_count; ++i) {
    read[i] = BankUse(*sources[i]);
    strides |= sources[i]->operand.repeat_stride;
  }
  const int64_t period = std::min<int64_t>(sweep.repeats, kBankGroups >> __builtin_ctzll(strides));
  // The hardware can hold each write back by a repeat, so the better of the two timings counts.
  double totals[2] = {};
  for (int64_t repeat = 0; repeat < period; ++repeat) {
    int reading = 0;
    uint32_t busy_groups = 0;
    bool collides[2] = {};
    for (int i = 0; i < source_count; ++i) {
      reading = busy_groups & read[i].groups(repeat) ? reading + read[i].depth : std::max(reading, read[i].depth);
      busy_groups |= read[i].groups(repeat);
      for (int delay = 0; dst && delay < 2; ++delay)
        collides[delay] |= written.bank(repeat) == read[i].bank(repeat) && (written.groups(repeat) & read[i].groups(repeat + delay));
    }
    for (int delay = 0; delay < 2; ++delay)
      totals[delay] += std::max<double>({double(reading), double(written.depth), collides[delay] ? machine->chip.read_write_conflict : 0});
  }
  return std::min(totals[0], totals[1]) / period;
}

// The cycles that eight blocks at any addresses need.
inline int bank_depth(const int64_t* addresses) {
  int in_group[kBankGroups] = {};
  for (int i = 0; i < 8; ++i) in_group[addresses[i] / kBlockBytes % kBankGroups] += std::find(addresses, addresses + i, addresses[i]) == addresses + i;
  return *std::max_element(in_group, in_group + kBankGroups);
}

}  // namespace vt
