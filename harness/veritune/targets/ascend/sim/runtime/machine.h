// The state of the simulated chip during one launch. Each block starts on a fresh core.
#pragma once
#include <map>
#include <unordered_set>

#include "cache.h"
#include "cycles.h"

namespace vt {

// simulator.py mirrors this layout.
struct Launch {
  void (*entry)(const int64_t* addresses);
  const Chip* chip;
  const Buffer* buffers;
  int64_t buffer_count, blocks, max_turns, stays_inside, analyse, timeline;
  Sampling* sampling;  // null unless the batch is too large to hold
};

struct Counts {
  int64_t vector_instructions, repeats, dmas, bursts, bytes_loaded, bytes_stored, scalar_accesses, loop_turns, syncs;
};

struct Flag {
  Clock clock;
  double time;
  int line;
};

using Bits = unsigned __int128;

struct Registers {
  Bits mask = ~Bits(0), compare_mask = 0;
  bool counting = false;  // whether the mask is a number of elements
  bool mask_is_set = false, mask_mode_is_set = false;
  uint64_t padding = ~uint64_t(0);
  int64_t addresses[8][8] = {};
  unsigned addresses_set = 0;
  int atomic = kNotAtomic;
  Type atomic_type = Type::float32;
  int64_t results[2] = {};                      // by `Result`
  std::array<int, kPipes> latest_flag = {};     // each pipe's set or wait, if it has done nothing since
  std::unordered_set<int64_t> data_cache;       // the lines of global memory that the scalar unit holds
  std::map<std::array<int, 3>, Flag> flags;     // that are set, by their two pipes and their event
  std::vector<Allocation> allocations;
};

class AddressSpace;
class Blocks;

inline std::string flag_name(const std::array<int, 3>& key) {
  return text("(PIPE_", kPipeNames[key[0]], ", PIPE_", kPipeNames[key[1]], ", EVENT_ID", key[2], ")");
}

struct Machine {
  explicit Machine(const Launch& launch)
      : launch(launch),
        chip(*launch.chip),
        hazards(chip.ub_bytes, findings),
        global(launch.buffers, launch.buffer_count, launch.stays_inside, launch.sampling, launch.analyse ? &hazards : nullptr, findings),
        cache(chip, launch.buffers, launch.analyse ? launch.buffer_count : 0),
        cycles(chip, launch.analyse ? std::min<int64_t>(chip.cores, launch.blocks) : 1, launch.timeline),
        overlap_marks(ub_bytes / kBlockBytes) {
    for (int i = 0; i < launch.buffer_count; ++i) addresses.push_back(GlobalMemory::address_of(i));
  }

  void start_block(int block) {
    findings.block = block;
    std::fill_n(findings.started, kPipes, 0);
    // NaN, so that a lane which was never written spoils what uses it.
    std::memset(ub, 0xFF, std::exchange(ub_used, 0));
    registers = {};
    global.phase = {};
    if (launch.analyse) hazards.start_block();
    cycles.start_block(block);
    if (chip.start) scalar_work(chip.start, 0, "start");
  }

  void end_block() {
    cycles.end_block();
    for (const auto& [key, flag] : registers.flags) findings.fault("flag left set", {flag.line}, "nothing waits for ", flag_name(key));
  }

  // Returns `size` bytes of UB, after checking their bounds and noting the access.
  uint8_t* access(int pipe, int64_t address, int64_t size, bool write, int line) {
    require_in_ub(address, size, line, address);
    if (launch.analyse) touch(pipe, address, address + size, write);
    return ub + address;
  }

  void require_in_ub(int64_t address, int64_t size, int line, int64_t operand) {
    if (address < 0 || address > ub_bytes - size)
      stop("out of range", {line, operand}, size, " bytes at ", address, " of UB, which has ", ub_bytes);
    ub_used = std::max(ub_used, address + size);
  }

  // The cycle model gets the instruction at `retire`, once its accesses have shown what auto-sync puts before it.
  void issue(int pipe, double held, double latency, Op op, int line, double conflicts = 0) {
    if (!launch.analyse) return;
    hazards.issue(pipe, line);
    registers.latest_flag[pipe] = 0;
    issued_ = {pipe, line, op, held, latency, conflicts, findings.faults.size()};
  }

  void retire() {
    const Issued in = std::exchange(issued_, {});
    if (in.pipe == PIPE_S) return;
    charge_auto_sync(in.pipe, in.line);
    findings.started[in.pipe] = cycles.instruction(in.pipe, in.held, in.latency, in.conflicts, kOpNames[int(in.op)], in.line);
    for (size_t i = in.earlier_faults; i < findings.faults.size(); ++i) findings.faults[i].time = findings.started[in.pipe];
  }

  void charge_auto_sync(int pipe, int line) {
    for (int other = 0; other < kPipes; ++other) {
      if (!std::exchange(hazards.added_waits[other], false)) continue;
      ++counts.syncs;
      if (other == pipe) cycles.barrier(pipe, line);
      else cycles.wait(pipe, {cycles.signal(other, line), other, "flag", line});
    }
  }

  // `bank_cycles` is what a repeat needs for UB's banks alone.
  void issue_vector(Op op, int line, int64_t repeats, bool narrow, double bank_cycles) {
    ++counts.vector_instructions;
    counts.repeats += repeats;
    const auto held = [&](double banks) {
      return std::max(chip.vector_minimum, repeats * std::max(chip.per_repeat[int(op)][narrow], banks));
    };
    issue(PIPE_V, held(bank_cycles), chip.vector_latency, op, line, held(bank_cycles) - held(std::min(bank_cycles, 1.0)));
  }

  void scalar_work(double cost, int line, const char* name = "scalar") {
    latest_line = line;
    if (!launch.analyse) return;
    findings.started[PIPE_S] = cycles.scalar_time();
    cycles.scalar(cost, line, name);
  }

  // Ascend C works out at run time what a compiler of CCE knows: a tensor's address, a queue's state, an event's id.
  void enter_library(int line) {
    if (space) scalar_work(chip.library_call, line, "library call");
  }

  const Launch& launch;
  const Chip& chip;
  Registers registers;
  Findings findings{registers.allocations};
  Hazards hazards;
  GlobalMemory global;
  Cache cache;
  Cycles cycles;
  Counts counts{};
  const int64_t ub_bytes = chip.ub_bytes;
  std::vector<uint8_t> own_ub = std::vector<uint8_t>(ub_bytes);
  uint8_t* ub = own_ub.data();
  int64_t ub_used = ub_bytes;  // how much of UB the next block must find spoiled again
  std::vector<int64_t> addresses;  // of the arguments
  Blocks* blocks = nullptr;
  std::shared_ptr<AddressSpace> space;  // only for a kernel with plain pointers
  int latest_line = 0;
  std::vector<int64_t> overlap_marks;  // for each block of UB, the `overlap_clock` of the last repeat that wrote it
  int64_t overlap_clock = 0;

 private:
  struct Issued {
    int pipe, line;
    Op op;
    double held, latency, conflicts;
    size_t earlier_faults;
  } issued_{};

  void touch(int pipe, int64_t start, int64_t end, bool write) {
    const int64_t first = (start + kBlockBytes - 1) / kBlockBytes, last = end / kBlockBytes;
    const auto touch_part = [&](int64_t from, int64_t to) {
      if (from < to) hazards.touch_bytes(pipe, write, from / kBlockBytes, ((uint64_t(1) << (to - from)) - 1) << from % kBlockBytes);
    };
    if (first > last) return touch_part(start, end);
    touch_part(start, first * kBlockBytes);
    touch_part(last * kBlockBytes, end);
    if (first < last) hazards.touch_blocks(pipe, write, [&](auto f) { for (int64_t block = first; block < last; ++block) f(block); });
  }
};

extern thread_local Machine* machine;

inline void require_aligned(int64_t address, int64_t alignment, Op op, int line) {
  if (address % alignment)
    stop("misaligned", {line, address}, "an operand of ", op, " is not ", alignment, "-byte aligned");
}

inline void require_field(const char* field, int64_t value, int bits, Op op, int line, int64_t address) {
  if (value < 0 || value >> bits)
    stop(text(field, " too large").c_str(), {line, address}, op, " has ", field, " ", value, "; the field holds 0 to ", (int64_t(1) << bits) - 1);
}

// Returns whether there is anything to do.
inline bool has_work(const char* field, int64_t value, Op op, int line, int64_t address) {
  if (!value && !machine->chip.skips_empty)
    stop("empty instruction", {line, address}, op, " has ", field, " 0, which only later chips skip");
  return value;
}

}  // namespace vt
