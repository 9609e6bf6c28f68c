// Launching a kernel, and every intrinsic outside the vector unit: DMA, flags, barriers and scalar access.
#include <sstream>
#include <utility>

#include "machine.h"

namespace vt {

thread_local Machine* machine;

namespace {

void require_pipe(int pipe, int line) {
  if (pipe >= kPipes) throw Fault{"cube unit", "PIPE_M and PIPE_MTE1 serve the cube unit, which is not simulated", line};
}

std::string flag_name(const std::array<int, 3>& key) {
  return text("(PIPE_", kPipeNames[key[0]], ", PIPE_", kPipeNames[key[1]], ", EVENT_ID", key[2], ")");
}

void run_block(Machine& m, int block, const int64_t* addresses) {
  m.faults.block = block;
  std::memset(m.ub.data(), 0xFF, m.ub.size());  // NaN, so that a lane which was never written spoils what uses it
  m.mask.set();
  m.compare_mask.reset();
  m.flags.clear();
  if (m.launch.analyse) m.hazards.start_block();
  m.cycles.start_block(block);
  m.launch.entry(addresses);
  for (const auto& [key, flag] : m.flags)
    if (m.faults.is_new("flag left set", flag.line, 0))
      m.faults.add({"flag left set", text("nothing waits for ", flag_name(key)), flag.line});
}

std::string run(Machine& m) {
  std::vector<int64_t> addresses;
  for (int i = 0; i < m.launch.buffer_count; ++i) addresses.push_back(GlobalMemory::address_of(i));
  std::ostringstream json;
  json.imbue(std::locale::classic());
  json.precision(15);
  json << "{\"blocks\": [";
  try {
    for (int block = 0; block < m.launch.blocks; ++block) {
      run_block(m, block, addresses.data());
      json << (block ? "," : "") << "[" << m.cycles.end();
      for (double busy : m.cycles.busy) json << "," << busy;
      json << "]";
    }
    m.global.report_unwritten();
  } catch (const Fault& fatal) {
    m.faults.add(fatal);
    std::rotate(m.faults.list.begin(), m.faults.list.end() - 1, m.faults.list.end());
  }
  const Counts& c = m.counts;
  json << "], \"counts\": {\"vector_instructions\": " << c.vector_instructions << ", \"repeats\": " << c.repeats
       << ", \"dmas\": " << c.dmas << ", \"bursts\": " << c.bursts << ", \"bytes_loaded\": " << c.bytes_loaded
       << ", \"bytes_stored\": " << c.bytes_stored << ", \"scalar_accesses\": " << c.scalar_accesses
       << ", \"loop_turns\": " << c.loop_turns << ", \"syncs\": " << c.syncs << "}, \"faults\": [";
  const char* comma = "";
  for (const Fault& f : m.faults.list)
    json << std::exchange(comma, ",") << "[\"" << f.kind << "\",\"" << f.detail << "\"," << f.line << "," << f.address << ","
         << f.other_line << "," << f.block << "]";
  json << "], \"timeline\": [";
  comma = "";
  for (const Span& s : m.cycles.timeline)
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
  return report.c_str();
}

extern "C" const char* vt_op_name(int op) { return op < int(Op::count) ? kOpNames[op] : nullptr; }

int64_t vt_block(bool count) { return count ? machine->launch.blocks : machine->faults.block; }

void vt_loop(int line) {
  Machine& m = *machine;
  if (++m.counts.loop_turns > m.launch.max_turns)
    throw Fault{"never ends", text("stopped after ", m.launch.max_turns, " turns of its loops"), line};
  if (m.launch.analyse) m.cycles.scalar(m.cycles.costs.loop, line);
}

void* vt_scalar(bool global, int64_t address, int size, bool write, int line) {
  Machine& m = *machine;
  if (global) throw Fault{"scalar access to global memory", "only DMA reaches it on this chip", line, address};
  if (address % size) throw Fault{"misaligned", text("a scalar access of ", size, " bytes"), line, address};
  ++m.counts.scalar_accesses;
  if (m.launch.analyse) m.cycles.scalar(m.cycles.costs.scalar_access, line);
  return m.access(PIPE_S, address, size, write, line);
}

void vt_copy(Op op, int line, int64_t to, int64_t from, int64_t bursts, int64_t length, int64_t from_gap, int64_t to_gap) {
  Machine& m = *machine;
  const bool load = op == Op::copy_gm_to_ubuf, store = op == Op::copy_ubuf_to_gm;
  require_field("burst count", bursts, 4096, op, line, to);
  require_field("burst length", length, 65536, op, line, to);
  for (int64_t gap : {from_gap, to_gap}) require_field("gap", gap, 65536, op, line, to);
  if (!store) require_aligned(to, kBlockBytes, op, line);
  if (!load) require_aligned(from, kBlockBytes, op, line);

  const Costs& costs = m.cycles.costs;
  const int pipe = load ? PIPE_MTE2 : store ? PIPE_MTE3 : PIPE_V;
  const int64_t size = length * kBlockBytes;
  if (pipe == PIPE_V) {
    const int64_t repeats = bursts * ((length + 7) / 8);
    ++m.counts.vector_instructions;
    m.counts.repeats += repeats;
    m.issue(pipe, std::max(costs.vector_minimum, repeats * costs.per_repeat[int(op)][0]), costs.vector_latency, op, line);
  } else {
    ++m.counts.dmas;
    m.counts.bursts += bursts;
    (load ? m.counts.bytes_loaded : m.counts.bytes_stored) += bursts * size;
    m.issue(pipe, costs.dma_issue + bursts * (costs.dma_burst + size / costs.dma_bytes_per_cycle), costs.dma_latency, op, line);
  }
  for (int64_t burst = 0; burst < bursts; ++burst) {
    const int64_t source = from + burst * (length + from_gap) * kBlockBytes, target = to + burst * (length + to_gap) * kBlockBytes;
    if (load) {
      m.global.read(source, m.access(pipe, target, size, true, line), size, line);
      continue;
    }
    const uint8_t* data = m.access(pipe, source, size, false, line);
    if (store) m.global.write(target, data, size, line);
    else std::memmove(m.access(pipe, target, size, true, line), data, size);
  }
}

void vt_mask(uint64_t high, uint64_t low, int line) {
  machine->mask = std::bitset<128>(high) << 64 | std::bitset<128>(low);
  if (machine->launch.analyse) machine->cycles.scalar(machine->cycles.costs.sync, line);
}

void vt_flag(bool set, int from, int to, int event, int line) {
  Machine& m = *machine;
  require_pipe(std::max(from, to), line);
  const std::array<int, 3> key{from, to, event};
  const auto found = m.flags.find(key);
  ++m.counts.syncs;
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
    m.cycles.wait_until(to, found->second.time, line);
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
