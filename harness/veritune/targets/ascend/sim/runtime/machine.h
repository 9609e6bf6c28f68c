// The state of the simulated chip during one launch. Blocks run one after another, each on a fresh core.
#pragma once
#include <bitset>
#include <map>
#include <optional>

#include "cycles.h"
#include "global_memory.h"
#include "hazards.h"

namespace vt {

// simulator.py mirrors this layout.
struct Launch {
  void (*entry)(const int64_t* addresses);
  const Buffer* buffers;
  int64_t buffer_count, blocks, ub_bytes, max_turns, analyse, timeline;
  Costs costs;
};

struct Counts {
  int64_t vector_instructions, repeats, dmas, bursts, bytes_loaded, bytes_stored, scalar_accesses, loop_turns, syncs;
};

struct Flag {
  Clock clock;
  double time;
  int line;
};

struct Machine {
  explicit Machine(const Launch& launch)
      : launch(launch),
        global(launch.buffers, launch.buffer_count, faults),
        hazards(launch.ub_bytes, faults),
        cycles(launch.costs, launch.timeline),
        ub(launch.ub_bytes) {}

  // Returns `size` bytes of UB, after checking their bounds and noting the access.
  uint8_t* access(int pipe, int64_t address, int64_t size, bool write, int line) {
    require_in_ub(address, size, line, address);
    for (int64_t at = address; launch.analyse && at < address + size;) {
      const int64_t skipped = at % kBlockBytes, taken = std::min(kBlockBytes - skipped, address + size - at);
      hazards.touch(pipe, at, uint32_t(((uint64_t(1) << taken) - 1) << skipped), write, line);
      at += taken;
    }
    return ub.data() + address;
  }

  void require_in_ub(int64_t address, int64_t size, int line, int64_t operand) const {
    if (address < 0 || address + size > launch.ub_bytes)
      throw Fault{"out of range", text(size, " bytes at ", address, " of UB, which has ", launch.ub_bytes), line, operand};
  }

  void issue(int pipe, double held, double latency, Op op, int line) {
    if (!launch.analyse) return;
    hazards.issue(pipe);
    cycles.instruction(pipe, held, latency, kOpNames[int(op)], line);
  }

  const Launch& launch;
  Faults faults;
  GlobalMemory global;
  Hazards hazards;
  Cycles cycles;
  Counts counts{};
  std::vector<uint8_t> ub;
  std::bitset<128> mask, compare_mask;
  std::map<std::array<int, 3>, Flag> flags;
};

extern thread_local Machine* machine;

inline void require_aligned(int64_t address, int64_t alignment, Op op, int line) {
  if (address % alignment)
    throw Fault{"misaligned", text("an operand of ", kOpNames[int(op)], " is not ", alignment, "-byte aligned"), line, address};
}

inline void require_field(const char* field, int64_t value, int64_t limit, Op op, int line, int64_t address) {
  if (value < 0 || value >= limit)
    throw Fault{text(field, " too large"), text(kOpNames[int(op)], " has ", field, " ", value, "; the field holds 0 to ", limit - 1),
                line, address};
}

}  // namespace vt
