// A kernel's arguments: their bounds, and who wrote and read each byte.
#pragma once
#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "hazards.h"
#include "sampling.h"

namespace vt {

// A scalar argument has its bits in `data`, and no size. An output that `is_preset` has values before the launch.
struct Buffer {
  uint8_t* data;
  int64_t size, is_output, is_cached, is_preset;
};

constexpr int64_t kDataCacheLine = 64;  // of the scalar unit

class GlobalMemory {
 public:
  // `hazards` is null in a run without analysis.
  GlobalMemory(const Buffer* given, int count, bool stays_inside, Sampling* sampling, Hazards* hazards, Findings& findings)
      : buffers(given, given + count), samples(sampling, count), history_(count), stays_inside_(stays_inside), hazards_(hazards), findings_(findings) {
    for (int i = 0; i < count; ++i)
      if (buffers[i].is_output && !samples.is_partial(i)) history_[i].whole.resize((buffers[i].size + kBlockBytes - 1) / kBlockBytes);
  }

  static int64_t address_of(int argument) { return int64_t(argument + 1) << kArgumentShift; }

  void read(int pipe, int64_t address, uint8_t* to, int64_t size, int line) {
    const auto [argument, offset] = locate(address, size, line);
    const int64_t inside = std::min(size, buffers[argument].size - offset);
    samples.note_work(findings_.block, line, size);
    std::memcpy(to, buffers[argument].data + offset, inside);
    std::memset(to + inside, 0xFF, size - inside);
    if (!hazards_ || !buffers[argument].is_output) return;
    each_piece(argument, offset, inside, [&](History& past, int64_t start, uint32_t bytes) {
      if ((past.own & bytes) && past.number > hazards_->finished(PIPE_MTE3, pipe))
        report_hazard({line, start + __builtin_ctz(past.own & bytes), pipe}, " reads", past);
      if (past.others & bytes) report_race({line, start + __builtin_ctz(past.others & bytes), pipe}, "reads what", past, "writes");
      if ((past.in_cache & bytes) && (pipe != PIPE_S || past.cached_by != findings_.block))
        findings_.fault("stale read", {line, start, pipe}, "a scalar store of block ", past.cached_by, " may still be in its data cache");
      past.own_reads |= bytes;
    });
  }

  // Records a store, and returns where its bytes go and how many lie inside. The scalar unit's `values` are not known.
  std::pair<uint8_t*, int64_t> write(int pipe, int64_t address, const uint8_t* values, int64_t size, bool atomic, int line) {
    const auto [argument, offset] = locate(address, size, line);
    const Buffer& buffer = buffers[argument];
    if (!buffer.is_output) stop("input changed", {line, address}, "the kernel writes to an input");
    const int64_t inside = std::min(size, buffer.size - offset);
    samples.note_work(findings_.block, line, size);
    samples.note_store(findings_.block, argument, offset, inside);
    if (!samples.holds_any(argument, offset, inside)) {
      discarded_.resize(size);
      return {discarded_.data(), inside};
    }
    uint8_t* const to = buffer.data + offset;
    const uint32_t number = hazards_ && pipe == PIPE_MTE3 ? hazards_->latest(PIPE_MTE3) : 0;
    each_piece(argument, offset, inside, [&](History& past, int64_t start, uint32_t bytes) {
      if (!past.own || !hazards_ || past.number <= hazards_->finished(PIPE_MTE3, pipe)) past.unfinished = 0;
      if (atomic && (bytes & ~past.written) && !buffer.is_preset)
        findings_.fault("uncleared output", {line, start, pipe}, "an atomic store combines with bytes that nothing has written");
      const uint32_t concurrent = past.others | past.others_reads | (past.number != number ? past.unfinished : 0);
      const uint32_t contested = bytes & (atomic ? past.others_reads | (concurrent & past.not_atomic) : concurrent);
      for (int i = 0; contested && i < kBlockBytes; ++i) {
        const int64_t at = start + i - address;
        // Two stores of the same value leave it there, whichever comes last.
        if (contested >> i & 1) report_conflict({line, start + i, pipe}, past, i, values && !atomic && values[at] == to[at]);
      }
      past.written |= bytes;
      past.own |= bytes;
      past.in_cache = pipe == PIPE_S ? past.in_cache | bytes : past.in_cache & ~bytes;
      if (pipe == PIPE_S) past.cached_by = findings_.block;
      past.not_atomic |= atomic ? 0 : bytes;
      if (number) past.unfinished |= bytes, past.number = number;
    });
    if (pipe == PIPE_S) check_cache_line(argument, offset, line);
    return {to, inside};
  }

  // The running block writes one line of its data cache back.
  void write_back(int64_t address) {
    const int64_t argument = (address >> kArgumentShift) - 1, first = (address - address_of(argument)) / kBlockBytes;
    if (uint64_t(argument) >= buffers.size()) return;
    auto& pieces = history_[argument];
    for (int64_t piece = first; piece < first + kDataCacheLine / kBlockBytes && piece * kBlockBytes < buffers[argument].size; ++piece)
      if (buffers[argument].is_output && samples.holds_any(argument, piece * kBlockBytes, kBlockBytes) && pieces[piece].cached_by == findings_.block)
        pieces[piece].in_cache = 0;
  }

  void report_unwritten() {
    for (size_t argument = 0; argument < buffers.size(); ++argument) {
      if (!buffers[argument].is_output || buffers[argument].is_preset) continue;
      if (samples.is_on() && !samples.is_partial(argument)) continue;  // a temporary, which skipped blocks would write
      samples.note_unwritten(argument, buffers[argument].size);
      int64_t count = 0, first = 0;
      each_piece(argument, 0, buffers[argument].size, [&](History& past, int64_t start, uint32_t bytes) {
        const uint32_t missed = bytes & ~past.written;
        if (missed && !count) first = start + __builtin_ctz(missed);
        count += __builtin_popcount(missed);
      });
      if (count) findings_.faults.push_back(findings_.located({"unwritten output", text(count, " bytes are never written"), {0, first}}));
    }
  }

  // A kernel that moves whole blocks may touch less than one block past a buffer's end, unless it has promised not to.
  std::pair<int, int64_t> locate(int64_t address, int64_t size, int line) const {
    const int64_t argument = ((address + (int64_t(1) << (kArgumentShift - 1))) >> kArgumentShift) - 1;
    if (argument < 0 || argument >= int64_t(buffers.size()))
      stop("out of range", {line}, "a global address outside every argument");
    const int64_t offset = address - address_of(argument), limit = buffers[argument].size;
    const int64_t slack = stays_inside_ && limit >= kBlockBytes ? 0 : kBlockBytes;
    if (offset < 0 || offset > limit || offset + size > limit + slack)
      stop("out of range", {line, address_of(argument)}, size, " bytes at offset ", offset, " of ", limit);
    return {argument, offset};
  }

  // How often the running block has signalled to all cores, and waited for them. What another block did before its
  // n-th signal is over once this one has waited n times.
  struct Phase {
    uint16_t signals, waits;
  } phase{};
  std::vector<Buffer> buffers;
  Samples samples;

 private:
  // The accesses to 32 bytes, with a bit for each byte. `own` is what the latest `block` wrote, and `number` its latest
  // store. What the first line has outlasts a wait for all cores.
  struct History {
    uint32_t written, in_cache, cached_by;
    uint32_t own, others, own_reads, others_reads, not_atomic, unfinished, number;
    uint16_t block, earlier_block, signals;
  };

  struct Histories {
    std::vector<History> whole;
    std::unordered_map<int64_t, History> partial;
    History& operator[](int64_t piece) { return whole.empty() ? partial[piece] : whole[piece]; }
  };

  // Calls f with the history, the address and the touched bytes of each block of 32 that is held.
  template <class F> void each_piece(int argument, int64_t offset, int64_t size, F f) {
    samples.each_held(argument, offset, size, [&](int64_t start, int64_t bytes) { each_held_piece(argument, start, bytes, f); });
  }

  template <class F> void each_held_piece(int argument, int64_t offset, int64_t size, F f) {
    for (int64_t start = offset / kBlockBytes * kBlockBytes; start < offset + size; start += kBlockBytes) {
      const int64_t first = std::max<int64_t>(offset - start, 0), end = std::min<int64_t>(offset + size - start, kBlockBytes);
      History& past = history_[argument][start / kBlockBytes];
      if (past.signals < phase.waits) past = {past.written, past.in_cache, past.cached_by};
      if (past.block != findings_.block) {
        if (past.own | past.own_reads) past.earlier_block = past.block;
        past.others |= std::exchange(past.own, 0);
        past.others_reads |= std::exchange(past.own_reads, 0);
        past.block = findings_.block;
        past.number = 0;
      }
      past.signals = std::max(past.signals, phase.signals);
      f(past, address_of(argument) + start, uint32_t((uint64_t(1) << end) - (uint64_t(1) << first)));
    }
  }

  void report_conflict(Place place, const History& past, int byte, bool same_value) {
    const bool overlaps = past.others >> byte & 1;
    if (same_value && overlaps && hazards_)
      findings_.warn("overlapping cores", place, "blocks ", past.earlier_block, " and ", findings_.block, " write the same bytes, with equal values");
    if (same_value) return;
    if (overlaps) findings_.fault("race", place, "blocks ", past.earlier_block, " and ", findings_.block, " write different values");
    else if (past.others_reads >> byte & 1) report_race(place, "changes what", past, "reads");
    else report_hazard(place, " changes", past);
  }

  // The data cache writes a scalar store back as a whole line, over whatever another core has put there.
  void check_cache_line(int argument, int64_t offset, int line) {
    const int64_t first = offset / kDataCacheLine * kDataCacheLine;
    each_piece(argument, first, std::min(kDataCacheLine, buffers[argument].size - first), [&](History& past, int64_t, uint32_t) {
      if (past.others) report_race({line, address_of(argument) + offset}, "stores a scalar in a 64-byte cache line that", past, "writes");
    });
  }

  void report_race(Place place, const char* does, const History& past, const char* other_does) {
    findings_.fault("race", place, "it ", does, " block ", past.earlier_block, " ", other_does, ", and nothing orders them");
  }

  void report_hazard(Place place, const char* does, const History& past) {
    if (hazards_->adds_sync(place.pipe, PIPE_MTE3)) return;
    place.other_line = hazards_->line_of(PIPE_MTE3, past.number);
    findings_.fault("hazard", place, kPipeNames[place.pipe], does, " what MTE3 writes on line ", place.other_line, ", and no flag or barrier orders them");
  }

  std::vector<Histories> history_;
  std::vector<uint8_t> discarded_;  // where a store goes if none of its rows is held
  bool stays_inside_;
  Hazards* hazards_;
  Findings& findings_;
};

}  // namespace vt
