// Copies between global memory and UB, and within UB.
#pragma once
#include "elementwise.h"

namespace vt {
namespace {

int64_t whole_blocks(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

void require_fields(const Copy& copy) {
  const auto require = [&](const char* field, int64_t value, int bits) { require_field(field, value, bits, copy.op, copy.line, copy.to); };
  require("burst count", copy.bursts, 12);
  require("burst length", copy.length, copy.unit ? 21 : 16);
  for (int64_t gap : {copy.from_gap, copy.to_gap}) require("gap", gap, copy.unit ? 32 : 16);
  const auto require_ub_address = [&](int64_t address) {
    require_aligned(address, kBlockBytes, copy.op, copy.line);
    if (!copy.bursts || !copy.length) machine->require_in_ub(address, kBlockBytes, copy.line, address);
  };
  if (copy.op != Op::copy_ubuf_to_gm) require_ub_address(copy.to);
  if (copy.op != Op::copy_gm_to_ubuf) require_ub_address(copy.from);
  if (copy.unit && copy.length % copy.unit)
    stop("misaligned", {copy.line, copy.to}, "a burst of ", copy.length, " bytes is no whole number of elements");
  const int64_t most = copy.op == Op::copy_gm_to_ubuf ? kBlockBytes : 0;
  for (int64_t padding : {copy.left_padding, copy.right_padding})
    if (padding < 0 || padding * copy.unit > most)
      stop("padding too large", {copy.line, copy.to}, "each side may have 0 to ", most, " bytes");
}

void within_ub(const Copy& copy) {
  Machine& m = *machine;
  const int64_t size = copy.length * kBlockBytes;
  const auto target = [&](int64_t burst) { return copy.to + burst * (size + copy.to_gap * kBlockBytes); };
  const auto source = [&](int64_t burst) { return copy.from + burst * (size + copy.from_gap * kBlockBytes); };
  m.issue_vector(copy.op, copy.line, copy.bursts * ((copy.length + 7) / 8), false, 1);
  OverlapMarks marks;
  marks.next_repeat();
  for (int64_t burst = 0; burst < copy.bursts; ++burst) {
    uint8_t* to = m.access(PIPE_V, target(burst), size, true, copy.line);
    std::memmove(to, m.access(PIPE_V, source(burst), size, false, copy.line), size);
    if (target(burst) == source(burst)) continue;
    for (int64_t at = 0; at < size; at += kBlockBytes) marks.write(0, (target(burst) + at) / kBlockBytes);
    for (int64_t at = 0; at < size; at += kBlockBytes)
      if (marks.was_written((source(burst) + at) / kBlockBytes)) report_overlap({copy.op, copy.line}, kPartlyOverlaps, source(burst) + at);
  }
}

// A burst fills whole blocks of UB. With paddings it fills up with the padding value, and otherwise with its first element.
void load_burst(const Copy& copy, int64_t from, int64_t size, uint8_t* to, int64_t filled) {
  const int64_t left = copy.left_padding * copy.unit;
  machine->global.read(PIPE_MTE2, from, to + left, size, copy.line);
  const void* filler = copy.left_padding || copy.right_padding ? static_cast<void*>(&machine->registers.padding) : to;
  for (int64_t at = 0; at < left; at += copy.unit) std::memcpy(to + at, filler, copy.unit);
  for (int64_t at = left + size; at < filled; at += copy.unit) std::memcpy(to + at, filler, copy.unit);
}

void store_burst(const Copy& copy, int64_t address, const uint8_t* from, int64_t size) {
  const Registers& registers = machine->registers;
  const auto [to, inside] = machine->global.write(PIPE_MTE3, address, from, size, registers.atomic, copy.line);
  if (!registers.atomic) return void(std::memcpy(to, from, inside));
  const Op op = registers.atomic == kAtomicAdd ? Op::vadd : registers.atomic == kAtomicMax ? Op::vmax : Op::vmin;
  const Instruction in{op, copy.line, registers.atomic_type, registers.atomic_type};
  if (size_of(in.to) == 1) not_simulated(in, "as an atomic store of int8");
  Repeat r{in, lanes_of(in), false};
  for (int64_t at = 0; at < inside; at += kRepeatBytes) {
    const int64_t bytes = std::min<int64_t>(kRepeatBytes, inside - at);
    std::memcpy(&r.a, to + at, bytes);
    std::memcpy(&r.b, from + at, bytes);
    compute(r);
    std::memcpy(to + at, &r.dst, bytes);
  }
}

// A store ends in the cache. Writing it back later takes the memory's time, which estimate.py adds up for the whole chip.
double burst_cycles(bool load, int64_t address, int64_t size, int line) {
  Machine& m = *machine;
  const Chip& chip = m.chip;
  m.global.locate(address, size, line);
  const auto [fetched, found, shared] = m.cache.access(m.findings.block, address, size, load);
  if (!load) return chip.dma_burst + whole_blocks(size) / chip.store_bytes_per_cycle;
  return chip.dma_burst + fetched / chip.load_bytes_per_cycle + (found - shared) / chip.l2_load_bytes_per_cycle +
         shared / chip.shared_load_bytes_per_cycle;
}

void between_memories(const Copy& copy) {
  Machine& m = *machine;
  const Chip& chip = m.chip;
  const bool load = copy.op == Op::copy_gm_to_ubuf;
  const int pipe = load ? PIPE_MTE2 : PIPE_MTE3;
  const int64_t length_unit = copy.unit ? 1 : kBlockBytes, size = copy.length * length_unit;
  const int64_t filled = whole_blocks(size + (copy.left_padding + copy.right_padding) * copy.unit);
  const int64_t ub_step = filled + (load ? copy.to_gap : copy.from_gap) * kBlockBytes;
  const int64_t global_step = size + (load ? copy.from_gap : copy.to_gap) * length_unit;
  ++m.counts.dmas;
  m.counts.bursts += copy.bursts;
  (load ? m.counts.bytes_loaded : m.counts.bytes_stored) += copy.bursts * size;
  double held = chip.dma_issue;
  for (int64_t burst = 0; m.launch.analyse && burst < copy.bursts; ++burst)
    held += burst_cycles(load, (load ? copy.from : copy.to) + burst * global_step, size, copy.line);
  m.issue(pipe, held, load ? chip.load_latency : chip.store_latency, copy.op, copy.line);
  for (int64_t burst = 0; burst < copy.bursts; ++burst) {
    uint8_t* in_ub = m.access(pipe, (load ? copy.to : copy.from) + burst * ub_step, load ? filled : size, load, copy.line);
    if (load) load_burst(copy, copy.from + burst * global_step, size, in_ub, filled);
    else store_burst(copy, copy.to + burst * global_step, in_ub, size);
  }
}

}  // namespace
}  // namespace vt
