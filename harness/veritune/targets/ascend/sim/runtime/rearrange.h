// The vector instructions that move bits without changing them.
#pragma once
#include "banks.h"
#include "overlap.h"

namespace vt {
namespace {

constexpr int kSide = 16;  // a transposition takes and gives this many blocks

bool share_bytes(int64_t first, int64_t first_size, int64_t second, int64_t second_size) {
  return first < second + second_size && second < first + first_size;
}

// 16-bit values form one square. 32-bit values form 16 rows of 8, and each column fills two blocks.
template <class T> void transpose_blocks(const int64_t* to, const int64_t* from) {
  constexpr int kPerBlock = kBlockBytes / sizeof(T);
  uint8_t* ub = machine->ub;
  T rows[kSide][kPerBlock], columns[kPerBlock][kSide];
  for (int i = 0; i < kSide; ++i) std::memcpy(rows[i], ub + from[i], kBlockBytes);
  for (int j = 0; j < kPerBlock; ++j)
    for (int i = 0; i < kSide; ++i) columns[j][i] = rows[i][j];
  for (int i = 0; i < kSide; ++i) std::memcpy(ub + to[i], reinterpret_cast<uint8_t*>(columns) + i * kBlockBytes, kBlockBytes);
}

void transpose(const Instruction& in) {
  constexpr int kBytes = kSide * kBlockBytes;
  Machine& m = *machine;
  for (int64_t address : {in.dst.address, in.a.address}) require_aligned(address, kBlockBytes, in.op, in.line);
  m.issue_vector(in.op, in.line, 1, true, 1);
  m.access(PIPE_V, in.dst.address, kBytes, true, in.line);
  m.access(PIPE_V, in.a.address, kBytes, false, in.line);
  if (in.dst.address != in.a.address && share_bytes(in.dst.address, kBytes, in.a.address, kBytes))
    report_overlap(in, kPartlyOverlaps, in.dst.address);
  int64_t to[kSide], from[kSide];
  for (int i = 0; i < kSide; ++i) to[i] = in.dst.address + i * kBlockBytes, from[i] = in.a.address + i * kBlockBytes;
  transpose_blocks<uint16_t>(to, from);
}

// The 16 addresses in a pair of registers, as they advance from repeat to repeat.
struct AddressList {
  AddressList(const Instruction& in, const Operand& operand) : step(operand.repeat_stride * kBlockBytes), repeats(in.repeat) {
    const Registers& registers = machine->registers;
    if (operand.address % 2 || (registers.addresses_set >> operand.address & 3) != 3)
      stop("addresses not set", {in.line}, "vnchwconv takes an even register and the next, both set; it was given VA", operand.address);
    require_field("repeat stride", operand.repeat_stride, 16, in.op, in.line, -1);
    for (int i = 0; i < kSide; ++i) {
      // As the manual says, a single repeat adds the stride once.
      at[i] = registers.addresses[operand.address + i / 8][i % 8] + (repeats == 1 ? step : 0);
      require_aligned(at[i], kBlockBytes, in.op, in.line);
      for (int64_t address : {at[i], at[i] + (repeats - 1) * step}) machine->require_in_ub(address, kBlockBytes, in.line, at[i]);
    }
  }

  void touch(bool write) const {
    machine->hazards.touch_blocks(PIPE_V, write, [&](auto f) {
      for (int64_t address : at)
        for (int64_t repeat = 0; repeat < repeats; ++repeat) f((address + repeat * step) / kBlockBytes);
    });
  }

  void advance() {
    for (int64_t& address : at) address += step;
  }

  int bank_cycles() const { return bank_depth(at) + bank_depth(at + 8); }

  int64_t at[kSide], step, repeats;
};

void scatter_transpose(const Instruction& in) {
  Machine& m = *machine;
  require_field("repeat", in.repeat, 8, in.op, in.line, -1);
  if (!has_work("repeat", in.repeat, in.op, in.line, -1)) return;
  AddressList to(in, in.dst), from(in, in.a);
  const bool narrow = size_of(in.to) == 2;
  m.issue_vector(in.op, in.line, in.repeat, narrow, std::max(to.bank_cycles(), from.bank_cycles()));
  if (m.launch.analyse) to.touch(true), from.touch(false);
  OverlapMarks marks;
  for (int64_t repeat = 0; repeat < in.repeat; ++repeat, to.advance(), from.advance()) {
    (narrow ? transpose_blocks<uint16_t> : transpose_blocks<uint32_t>)(to.at, from.at);
    if (!m.launch.analyse) continue;
    marks.next_repeat();
    for (int64_t address : from.at)
      if (marks.was_written(address / kBlockBytes)) report_overlap(in, kReadsEarlierOutput, address);
    for (int64_t address : to.at) marks.write(0, address / kBlockBytes);
    if (std::equal(to.at, to.at + kSide, from.at)) continue;
    for (int64_t address : from.at)
      if (marks.position_of(address / kBlockBytes) >= 0) report_overlap(in, kPartlyOverlaps, address);
  }
}

// Each of eight values fills a block.
void broadcast(const Instruction& in) {
  const Sweep sweep(in, lanes_of(in), Sweep::kUnmasked);
  const Port dst(sweep, in.dst, in.to, one_source());
  const int64_t bytes = sweep.repeats * 8 * dst.size;
  require_aligned(in.a.address, kBlockBytes, in.op, in.line);
  require_output_stride(sweep, dst);
  sweep.issue(bank_cycles(sweep, &dst, nullptr, 0));
  dst.touch(true);
  const uint8_t* values = machine->access(PIPE_V, in.a.address, bytes, false, in.line);
  Lanes given, out;
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
    dst.each_block(repeat, [&](int, int64_t block) {
      if (share_bytes(block * kBlockBytes, kBlockBytes, in.a.address, bytes)) report_overlap(in, "writes over its source", block * kBlockBytes);
    });
    std::memcpy(&given, values + repeat * 8 * dst.size, 8 * dst.size);
    if (dst.size == 4) for (int i = 0; i < 64; ++i) out.u32[i] = given.u32[i / 8];
    else for (int i = 0; i < 128; ++i) out.u16[i] = given.u16[i / 16];
    dst.write(repeat, out);
  }
}

// Each lane takes the value at its own byte offset from `b`.
void gather(const Instruction& in) {
  Machine& m = *machine;
  const Sweep sweep(in, lanes_of(in));
  const Port dst(sweep, in.dst, in.to, one_source());
  require_aligned(in.a.address, kBlockBytes, in.op, in.line);
  sweep.issue(1);
  dst.touch(true);
  OverlapMarks marks;
  marks.next_repeat();
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) dst.each_block(repeat, [&](int, int64_t block) { marks.write(0, block); });
  Lanes out;
  for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
    for (int lane = 0; lane < sweep.lanes; ++lane) {
      if (!(sweep.mask_of(repeat) >> lane & 1)) continue;
      uint32_t offset;
      std::memcpy(&offset, m.access(PIPE_V, in.a.address + 4 * (repeat * sweep.lanes + lane), 4, false, in.line), 4);
      const int64_t address = in.b.address + offset;
      require_aligned(address, dst.size, in.op, in.line);
      std::memcpy(out.u8 + lane * dst.size, m.access(PIPE_V, address, dst.size, false, in.line), dst.size);
      if (marks.was_written(address / kBlockBytes)) report_overlap(in, "writes over its source", address);
    }
    dst.write(repeat, out);
  }
}

// Packs every second lane (patterns 1 and 2), every fourth (3 to 6), all of them (7), or those whose bits are set at
// `b` (0). Under a counting mask, each repeat is that many lanes long.
void pick_by_pattern(const Instruction& in) {
  constexpr uint16_t kPatterns[] = {0, 0x5555, 0xAAAA, 0x1111, 0x2222, 0x4444, 0x8888, 0xFFFF};
  Machine& m = *machine;
  require_field("pattern", in.mode, 3, in.op, in.line, in.dst.address);
  require_field("repeat", in.repeat, 16, in.op, in.line, in.dst.address);
  require_field("block stride", in.a.block_stride, 8, in.op, in.line, in.a.address);
  require_field("repeat stride", in.a.repeat_stride, 16, in.op, in.line, in.a.address);
  for (int64_t address : {in.dst.address, in.a.address}) require_aligned(address, kBlockBytes, in.op, in.line);
  const int64_t size = size_of(in.to), per_block = kBlockBytes / size, lanes = m.registers.counting ? uint32_t(m.registers.mask) : lanes_of(in);
  // Calls f with each block's address, its lanes and the address of its bits.
  const auto each_block = [&](auto f) {
    for (int64_t repeat = 0; repeat < in.repeat; ++repeat)
      for (int64_t lane = 0; lane < lanes; lane += per_block)
        f(in.a.address + (repeat * in.a.repeat_stride + lane / per_block * in.a.block_stride) * kBlockBytes,
          std::min(per_block, lanes - lane), in.b.address + repeat * in.b.repeat_stride * kBlockBytes + lane / 8);
  };
  std::vector<uint8_t> picked;
  each_block([&](int64_t address, int64_t count, int64_t bits_address) {
    uint16_t bits = kPatterns[in.mode];
    m.require_in_ub(address, kBlockBytes, in.line, in.a.address);
    if (!in.mode) m.require_in_ub(bits_address, per_block / 8, in.line, in.b.address), std::memcpy(&bits, m.ub + bits_address, per_block / 8);
    if (address >= in.dst.address && address < in.dst.address + int64_t(picked.size())) report_overlap(in, kReadsEarlierOutput, address);
    for (int lane = 0; lane < count; ++lane)
      if (bits >> lane & 1) picked.insert(picked.end(), m.ub + address + lane * size, m.ub + address + (lane + 1) * size);
  });
  m.issue_vector(in.op, in.line, in.repeat * ((lanes + lanes_of(in) - 1) / lanes_of(in)), size == 2, 1);
  std::copy(picked.begin(), picked.end(), m.access(PIPE_V, in.dst.address, picked.size(), true, in.line));
  each_block([&](int64_t address, int64_t count, int64_t bits_address) {
    m.access(PIPE_V, address, count * size, false, in.line);
    if (!in.mode) m.access(PIPE_V, bits_address, (count + 7) / 8, false, in.line);
  });
  m.registers.results[kLanesPicked] = picked.size() / size;
}

void move_compare_mask(const Instruction& in) {
  machine->issue_vector(in.op, in.line, 1, true, 1);
  void* stored = machine->access(PIPE_V, in.mode ? in.dst.address : in.a.address, sizeof(Bits), in.mode, in.line);
  void* held = &machine->registers.compare_mask;
  std::memcpy(in.mode ? stored : held, in.mode ? held : stored, sizeof(Bits));
}

}  // namespace

inline void run_rearrangement(const Instruction& in) {
  switch (in.op) {
    case Op::vtranspose: return transpose(in);
    case Op::vnchwconv: return scatter_transpose(in);
    case Op::vbrcb: return broadcast(in);
    case Op::vgather: return gather(in);
    case Op::vreducev2: return pick_by_pattern(in);
    default: return move_compare_mask(in);
  }
}

}  // namespace vt
