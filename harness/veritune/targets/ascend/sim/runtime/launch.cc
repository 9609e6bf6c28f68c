// Launching a kernel, and what its scalar unit does: loops, registers, flags, barriers and issuing vector instructions.
#include <iomanip>
#include <sstream>
#include <utility>

// The runtime is one unit, which compiles in half the time of several.
#include "address_space.h"
#include "blocks.h"
#include "dma.h"
#include "elementwise.h"
#include "rearrange.h"
#include "reduce.h"

namespace vt {

thread_local Machine* machine;

namespace {

void require_pipe(int pipe, int line) {
  if (pipe >= kPipes) throw Fault{"cube unit", "PIPE_M and PIPE_MTE1 serve the cube unit, which is not simulated", line};
}

// Huawei's sanitizer warns of a pipe that sets or waits for one flag twice running. Barriers do not come between.
// Ascend C's own calls do so too, which their user cannot help.
void check_redundant(Machine& m, bool set, const std::array<int, 3>& key, int line, bool by_library) {
  const int pipe = key[!set], code = 1 + set + 2 * (key[set] + kPipes * key[2]);
  if (std::exchange(m.registers.latest_flag[pipe], code) == code && !by_library && m.warnings.is_first("redundant flag"))
    m.warnings.add({"redundant flag", text(kPipeNames[pipe], set ? " sets " : " waits for ", flag_name(key), " again, with no work between"),
                    line, -1, 0, pipe});
}

void write_faults(std::ostream& json, const char* name, const Faults& faults) {
  json << ", \"" << name << "\": [";
  const char* comma = "";
  for (const Fault& f : faults.list) {
    json << std::exchange(comma, ",") << "[\"" << f.kind << "\"," << std::quoted(f.detail) << "," << f.line << "," << f.address << ","
         << f.other_line << "," << f.pipe << "," << f.block << "," << f.time << ",[";
    for (const Allocation& a : f.allocations)
      json << (&a == f.allocations.data() ? "[" : ",[") << a.address << "," << a.bytes << "," << a.count << "," << a.producer << ","
           << a.consumer << "," << a.line << "]";
    json << "]]";
  }
  json << "]";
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
    m.faults.started[PIPE_S] = m.cycles.scalar_time();
    m.faults.add(fatal);
    std::rotate(m.faults.list.begin(), m.faults.list.end() - 1, m.faults.list.end());
  }
  m.space.reset();
  std::ostringstream json;
  json.imbue(std::locale::classic());
  json.precision(15);
  json << "{\"blocks\": [";
  for (const auto& times : blocks.times) {
    for (size_t i = 0; i < times.size(); ++i) json << (i ? "," : &times == blocks.times.data() ? "[" : ",[") << times[i];
    json << "]";
  }
  const Counts& c = m.counts;
  json << "], \"counts\": {\"vector_instructions\": " << c.vector_instructions << ", \"repeats\": " << c.repeats
       << ", \"dmas\": " << c.dmas << ", \"bursts\": " << c.bursts << ", \"bytes_loaded\": " << c.bytes_loaded
       << ", \"bytes_stored\": " << c.bytes_stored << ", \"scalar_accesses\": " << c.scalar_accesses
       << ", \"loop_turns\": " << c.loop_turns << ", \"syncs\": " << c.syncs << "}, \"stopped\": " << (stopped ? "true" : "false");
  json << ", \"bytes_fetched\": " << m.cache.loads.fetched << ", \"bytes_found\": " << m.cache.loads.found;
  json << ", \"start\": " << m.chip.start << ", \"ub_bytes\": " << m.hazards.bytes_touched() << ", \"slowest_core\": ";
  if (m.launch.analyse) m.cycles.profile.write_slowest_core(json);
  else json << "{}";
  write_faults(json, "faults", m.faults);
  write_faults(json, "warnings", m.warnings);
  json << ", \"timeline\": [";
  const char* comma = "";
  for (const Span& s : *m.cycles.spans)
    json << std::exchange(comma, ",") << "[" << s.block << "," << s.pipe << "," << s.line << ",\"" << s.name << "\"," << s.start
         << "," << s.end << "]";
  json << "]}";
  return json.str();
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

int64_t vt_block(bool count) { return count ? machine->launch.blocks : machine->faults.block; }

const void* vt_scalar_argument(int number) { return &machine->launch.buffers[number].data; }

void vt_loop(int line) {
  Machine& m = *machine;
  if (++m.counts.loop_turns > m.launch.max_turns)
    throw Fault{"never ends", text("stopped after ", m.launch.max_turns, " turns of its loops"), line};
  m.scalar_work(m.chip.loop, line, "loop turn");
}

void* vt_scalar(bool global, int64_t address, int size, bool write, int line) {
  Machine& m = *machine;
  if (global && !m.chip.scalar_reads_global) throw Fault{"scalar access to global memory", "only DMA reaches it on this chip", line, address};
  if (address & (size - 1)) throw Fault{"misaligned", text("a scalar access of ", size, " bytes"), line, address};
  ++m.counts.scalar_accesses;
  m.registers.latest_flag[PIPE_S] = 0;
  m.faults.started[PIPE_S] = m.cycles.scalar_time();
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
    return samples.note_work(machine->faults.block, in.line, in.repeat);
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
  m.global.samples.note_work(m.faults.block, line, high ^ low);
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
  if (number < 0 || number > 7) throw Fault{"not on this chip", "its address registers are VA0 to VA7", line};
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
  if (event < 0 || event >= events) throw Fault{"not on this chip", text("event ", event, "; it has events 0 to ", events - 1), line};
  // Ascend C's own queues do take them.
  if (event >= m.chip.events && !m.space && m.warnings.is_first("reserved event"))
    m.warnings.add({"reserved event", text("Huawei keeps event ", event, " for itself; use 0 to ", int(m.chip.events) - 1), line});
  const std::array<int, 3> key{from, to, int(event)};
  const auto found = m.flags.find(key);
  ++m.counts.syncs;
  if (by_library) m.enter_library(line);
  if (m.launch.analyse) check_redundant(m, set, key, line, by_library);
  if (set) {
    // A flag is one bit, so the second of two signals can be lost.
    if (found != m.flags.end() && m.faults.is_new("flag set twice", line, 0))
      m.faults.add({"flag set twice", text(flag_name(key), " is still set from line ", found->second.line), line});
    m.flags[key] = m.launch.analyse ? Flag{m.hazards.signal(from), m.cycles.signal(from, line), line} : Flag{{}, 0, line};
    return;
  }
  if (found == m.flags.end()) throw Fault{"wait with no set", text("nothing has set ", flag_name(key), ", so the core would hang"), line};
  if (m.launch.analyse) {
    m.hazards.receive(to, found->second.clock);
    m.cycles.wait(to, {found->second.time, from, "flag", line});
  }
  m.flags.erase(found);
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
  if (mode) throw Fault{"not simulated", "a flag between cores in any mode but 0, which is for all vector cores", line};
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

int64_t vt_argument_size(int number) { return machine->launch.buffers[number].size; }

void vt_allocation(const Allocation& allocation) {
  if (!allocation.address) machine->registers.allocations.clear();
  machine->registers.allocations.push_back(allocation);
}

void vt_report(bool fatal, const char* kind, const char* detail, int64_t address, int line) {
  if (fatal) throw Fault{kind, detail, line, address};
  if (machine->warnings.is_first(kind)) machine->warnings.add({kind, detail, line, address});
}
