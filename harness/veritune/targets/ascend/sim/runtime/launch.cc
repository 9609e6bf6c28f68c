// Launching a kernel, and what its scalar unit does: loops, registers, flags, barriers and issuing vector instructions.
#include <utility>

// The runtime is one unit, which compiles in half the time of several.
#include "address_space.h"
#include "blocks.h"
#include "dma.h"
#include "elementwise.h"
#include "json.h"
#include "rearrange.h"
#include "reduce.h"

namespace vt {

thread_local Machine* machine;

namespace {

void require_pipe(int pipe, int line) {
  if (pipe >= kPipes) stop("cube unit", {line}, "PIPE_M and PIPE_MTE1 serve the cube unit, which is not simulated");
}

// Huawei's sanitizer warns of a pipe that sets or waits for one flag twice running. Barriers do not come between.
// Ascend C's own calls do so too, which their user cannot help.
void check_redundant(Machine& m, bool set, const std::array<int, 3>& key, int line, bool by_library) {
  const int pipe = key[!set], code = 1 + set + 2 * (key[set] + kPipes * key[2]);
  if (std::exchange(m.registers.latest_flag[pipe], code) == code && !by_library)
    m.findings.warn("redundant flag", {line, -1, pipe}, kPipeNames[pipe], set ? " sets " : " waits for ", flag_name(key), " again, with no work between");
}

std::string run(Machine& m) {
  Blocks blocks(m);
  m.blocks = &blocks;
  bool stopped = false;
  try {
    blocks.run();
    m.global.report_unwritten();
  } catch (const Fault& fatal) {
    stopped = true;
    m.findings.started[PIPE_S] = m.cycles.scalar_time();
    m.findings.faults.insert(m.findings.faults.begin(), m.findings.located(fatal));
  }
  m.space.reset();
  const CoreAccount& core = m.cycles.profile.slowest_core();
  const Counts& c = m.counts;
  return object({
      {"faults", json(m.findings.faults)}, {"warnings", json(m.findings.warnings)}, {"stopped", stopped ? "true" : "false"},
      {"blocks", json(blocks.times)}, {"timeline", json(*m.cycles.spans)},
      {"counts", object({{"vector_instructions", json(c.vector_instructions)}, {"repeats", json(c.repeats)}, {"dmas", json(c.dmas)},
                         {"bursts", json(c.bursts)}, {"bytes_loaded", json(c.bytes_loaded)}, {"bytes_stored", json(c.bytes_stored)},
                         {"scalar_accesses", json(c.scalar_accesses)}, {"loop_turns", json(c.loop_turns)}, {"syncs", json(c.syncs)}})},
      {"bytes_fetched", json(m.cache.loads.fetched)}, {"bytes_found", json(m.cache.loads.found)},
      {"ub_bytes", json(m.hazards.bytes_touched())}, {"start", json(m.chip.start)},
      {"slowest_core", object({{"cycles", json(core.end)}, {"bin_cycles", json(core.activity.width)}, {"bins", json(core.activity.busy)},
                               {"work", json(core.work)}, {"idle", json(core.idle)}})},
  });
}

}  // namespace
}  // namespace vt

using namespace vt;

// Returns a JSON report, which is valid until this thread's next launch.
extern "C" const char* vt_launch(const Launch* launch) {
  static thread_local std::string report;
  Machine state(*launch);
  machine = &state;
  report = run(state);
  machine = nullptr;
  return report.c_str();
}

// The names of a Chip's fields in their order, each followed by a space.
#define VT_WORD(name) #name " "
extern "C" const char* vt_fact_names() { return VT_CHIP_FACTS(VT_WORD); }
extern "C" const char* vt_op_names() { return VT_OPCODES(VT_WORD); }

int64_t vt_block(bool count) { return count ? machine->launch.blocks : machine->findings.block; }

const void* vt_scalar_argument(int number) { return &machine->launch.buffers[number].data; }

void vt_loop(int line) {
  Machine& m = *machine;
  if (++m.counts.loop_turns > m.launch.max_turns)
    stop("never ends", {line}, "stopped after ", m.launch.max_turns, " turns of its loops");
  m.scalar_work(m.chip.loop, line, "loop turn");
}

void* vt_scalar(bool global, int64_t address, int size, bool write, int line) {
  Machine& m = *machine;
  if (global && !m.chip.scalar_reads_global) stop("scalar access to global memory", {line, address}, "only DMA reaches it on this chip");
  if (address & (size - 1)) stop("misaligned", {line, address}, "a scalar access of ", size, " bytes");
  ++m.counts.scalar_accesses;
  m.registers.latest_flag[PIPE_S] = 0;
  m.findings.started[PIPE_S] = m.cycles.scalar_time();
  if (m.launch.analyse) m.hazards.issue(PIPE_S, line);
  static thread_local uint64_t outside;  // what is read, or written past an argument's end
  void* place = global ? &outside : static_cast<void*>(m.access(PIPE_S, address, size, write, line));
  if (global && !write) m.global.read(PIPE_S, address, static_cast<uint8_t*>(place), size, line);
  if (global && write) {
    const auto [to, inside] = m.global.write(PIPE_S, address, nullptr, size, false, line);
    if (inside == size) place = to;
  }
  const bool misses = global && m.launch.analyse && m.registers.data_cache.insert(address / kDataCacheLine).second;
  m.charge_auto_sync(PIPE_S, line);
  m.scalar_work(misses ? m.chip.load_latency : m.chip.scalar_access, line, "scalar access");
  return place;
}

void vt_vector(const Instruction& in) {
  machine->enter_library(in.line);
  if (Samples& samples = machine->global.samples; samples.is_dry()) {
    ++machine->counts.vector_instructions;
    return samples.note_work(machine->findings.block, in.line, in.repeat);
  }
  if (in.op >= Op::vcgadd && in.op <= Op::vcmin) run_reduction(in);
  else if (in.op >= Op::vcmp && in.op <= Op::vcmpvs) run_comparison(in);
  else if (in.op >= Op::cmpmask) run_rearrangement(in);
  else run_elementwise(in);
  machine->retire();
}

void vt_copy(const Copy& copy) {
  machine->enter_library(copy.line);
  require_fields(copy);
  if (!has_work("burst count", copy.bursts, copy.op, copy.line, copy.to)) return;
  if (!has_work("burst length", copy.length, copy.op, copy.line, copy.to)) return;
  copy.op == Op::copy_ubuf_to_ubuf ? within_ub(copy) : between_memories(copy);
  machine->retire();
}

void vt_mask(uint64_t high, uint64_t low, int line) {
  Machine& m = *machine;
  m.registers.mask = Bits(high) << 64 | low;
  m.registers.mask_is_set = true;
  m.global.samples.note_work(m.findings.block, line, high ^ low);
  m.scalar_work(m.chip.mask_write, line, "mask write");
  if (!m.launch.analyse || !m.chip.mask_is_barrier) return;
  m.hazards.barrier(PIPE_V);
  m.cycles.barrier(PIPE_V, line);
}

void vt_mask_mode(bool counting, int line) {
  machine->registers.counting = counting;
  machine->registers.mask_mode_is_set = true;
  machine->scalar_work(machine->chip.sync, line);
}

void vt_address_list(int number, const uint64_t* addresses, int line) {
  if (number < 0 || number > 7) stop("not on this chip", {line}, "its address registers are VA0 to VA7");
  std::copy_n(addresses, 8, machine->registers.addresses[number]);
  machine->registers.addresses_set |= 1u << number;
  machine->scalar_work(8 * machine->chip.sync, line);
}

void vt_padding(uint64_t bits, int line) {
  machine->registers.padding = bits;
  machine->scalar_work(machine->chip.sync, line);
}

void vt_flag(bool set, int from, int to, int64_t event, int line, bool by_library) {
  Machine& m = *machine;
  require_pipe(std::max(from, to), line);
  const int events = m.chip.events + m.chip.reserved_events;
  if (event < 0 || event >= events) stop("not on this chip", {line}, "event ", event, "; it has events 0 to ", events - 1);
  // Ascend C's own queues do take them.
  if (event >= m.chip.events && !m.space)
    m.findings.warn("reserved event", {line}, "Huawei keeps event ", event, " for itself; use 0 to ", int(m.chip.events) - 1);
  const std::array<int, 3> key{from, to, int(event)};
  auto& flags = m.registers.flags;
  const auto found = flags.find(key);
  ++m.counts.syncs;
  if (by_library) m.enter_library(line);
  if (m.launch.analyse) check_redundant(m, set, key, line, by_library);
  if (set) {
    // A flag is one bit, so the second of two signals can be lost.
    if (found != flags.end()) m.findings.fault("flag set twice", {line}, flag_name(key), " is still set from line ", found->second.line);
    flags[key] = m.launch.analyse ? Flag{m.hazards.signal(from), m.cycles.signal(from, line), line} : Flag{{}, 0, line};
    return;
  }
  if (found == flags.end()) stop("wait with no set", {line}, "nothing has set ", flag_name(key), ", so the core would hang");
  if (m.launch.analyse) {
    m.hazards.receive(to, found->second.clock);
    m.cycles.wait(to, {found->second.time, from, "flag", line});
  }
  flags.erase(found);
}

void vt_barrier(int pipe, int line) {
  Machine& m = *machine;
  if (pipe != PIPE_ALL) require_pipe(pipe, line);
  ++m.counts.syncs;
  if (!m.launch.analyse) return;
  m.hazards.barrier(pipe);
  m.cycles.barrier(pipe, line);
}

void vt_atomic(int operation, int type, int line) {
  if (operation >= 0) machine->registers.atomic = operation;
  if (type >= 0) machine->registers.atomic_type = Type(type);
  if (operation != kNotAtomic) machine->scalar_work(machine->chip.sync, line);
}

void vt_cross_core(bool set, int pipe, int64_t mode, int64_t flag, int line) {
  if (mode) stop("not simulated", {line}, "a flag between cores in any mode but 0, which is for all vector cores");
  require_pipe(pipe, line);
  ++machine->counts.syncs;
  machine->registers.latest_flag[pipe] = 0;
  set ? machine->blocks->signal(pipe, flag, line) : machine->blocks->wait(flag, line);
}

void vt_write_back(bool all_lines, int64_t address) {
  auto& lines = machine->registers.data_cache;
  const auto written_back = all_lines ? lines : std::unordered_set{address / kDataCacheLine};
  for (int64_t line : written_back) lines.erase(line), machine->global.write_back(line * kDataCacheLine);
}

int64_t vt_result(Result which) { return machine->registers.results[which]; }

uint8_t* vt_use_plain_pointers(bool auto_sync) {
  Machine& m = *machine;
  m.hazards.auto_sync = auto_sync;
  if (!m.space) m.space = std::make_shared<AddressSpace>(m);
  return m.space->base;
}

void vt_read_argument(void* to, int64_t address, int64_t size) {
  machine->global.read(PIPE_S, address, static_cast<uint8_t*>(to), size, machine->latest_line);
}

void vt_allocation(const Allocation& allocation) {
  if (!allocation.address) machine->registers.allocations.clear();
  machine->registers.allocations.push_back(allocation);
}

void vt_report(bool fatal, const char* kind, const char* detail, int64_t address, int line) {
  if (fatal) stop(kind, {line, address}, detail);
  machine->findings.warn(kind, {line, address}, detail);
}
