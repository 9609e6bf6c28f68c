// The operands of a vector instruction, and the blocks of UB that each touches.
#pragma once
#include "machine.h"
#include "numbers.h"

namespace vt {

inline Bits low_bits(int count) { return count >= 128 ? ~Bits(0) : (Bits(1) << count) - 1; }

// A repeat covers 256 bytes of its widest operand, and reads before it writes.
inline int lanes_of(const Instruction& in) { return kRepeatBytes / std::max({size_of(in.to), size_of(in.from), 2}); }

// The repeats and the active lanes of one instruction. Only under a counting mask does the last repeat differ.
struct Sweep {
  enum Masking { kMasked, kUnmasked };

  Sweep(const Instruction& in, int lanes, Masking masking = kMasked) : in(in), lanes(lanes), repeats(in.repeat) {
    Machine& m = *machine;
    const Registers& registers = m.registers;
    const int64_t place = in.op == Op::vcmp ? in.a.address : in.dst.address;
    mask = last_mask = low_bits(lanes);
    require_field("repeat", in.repeat, 8, in.op, in.line, place);
    if (masking == kMasked && registers.counting) {
      const int64_t count = uint32_t(registers.mask);
      repeats = (count + lanes - 1) / lanes;
      if (count % lanes) last_mask = low_bits(count % lanes);
    } else if (masking == kMasked) {
      mask = last_mask = mask & registers.mask;
    }
    if (repeats == 1) mask = last_mask;
    if (!has_work("repeat", repeats, in.op, in.line, place) || !mask) repeats = 0;
    const bool mask_is_known = m.chip.mask_starts_full || (registers.mask_is_set && registers.mask_mode_is_set);
    if (masking == kMasked && !mask_is_known)
      m.findings.warn("mask not set", {in.line, -1, PIPE_V}, "this chip keeps the mask of the kernel before, so begin with set_mask_norm() and set_vector_mask()");
  }

  Bits mask_of(int64_t repeat) const { return repeat == repeats - 1 ? last_mask : mask; }

  // How many lanes hold all the active ones, as a whole number of groups.
  int used() const {
    int count = lanes;
    while (count > kGroup && !(mask >> (count - kGroup))) count -= kGroup;
    return count;
  }

  void issue(double bank_cycles) const { machine->issue_vector(in.op, in.line, repeats, lanes > 64, bank_cycles); }

  const Instruction& in;
  int lanes;
  int64_t repeats;
  Bits mask, last_mask;
};

struct StrideBits {
  int block, repeat;
};
constexpr StrideBits kTwoSources{8, 8}, kReduction{16, 16};
inline StrideBits one_source() { return {16, int(machine->chip.repeat_stride_bits)}; }

// One operand: moves a repeat's active lanes between UB and an array.
class Port {
 public:
  Port(const Sweep& sweep, const Operand& operand, Type type, StrideBits bits)
      : operand(operand), size(size_of(type)), sweep_(sweep), ub_(machine->ub) {
    const Instruction& in = sweep.in;
    require_aligned(operand.address, kBlockBytes, in.op, in.line);
    require_field("block stride", operand.block_stride, bits.block, in.op, in.line, operand.address);
    require_field("repeat stride", operand.repeat_stride, bits.repeat, in.op, in.line, operand.address);
    usual_ = active_bytes(sweep.mask);
    last_ = sweep.last_mask == sweep.mask ? usual_ : active_bytes(sweep.last_mask);
    first_block = last_block = operand.address / kBlockBytes;
    // A chip checks the address even of an instruction that has nothing to do.
    if (!sweep.repeats) {
      machine->require_in_ub(operand.address, kBlockBytes, in.line, operand.address);
      return;
    }
    last_block = std::max(block_at(sweep.repeats - 1, last_.blocks - 1), block_at(std::max<int64_t>(sweep.repeats - 2, 0), usual_.blocks - 1));
    for (int64_t block : {first_block, last_block}) machine->require_in_ub(block * kBlockBytes, kBlockBytes, in.line, operand.address);
  }

  void read(int64_t repeat, Lanes& lanes) const {
    const Active& active = active_in(repeat);
    const uint8_t* from = ub_ + block_at(repeat, 0) * kBlockBytes;
    if (operand.block_stride == 1 && active.blocks == 8) return void(std::memcpy(&lanes, from, kRepeatBytes));
    for (int block = 0; block < active.blocks; ++block)
      std::memcpy(lanes.u8 + block * kBlockBytes, from + block * operand.block_stride * kBlockBytes, kBlockBytes);
  }

  void write(int64_t repeat, const Lanes& lanes) const {
    const Active& active = active_in(repeat);
    uint8_t* start = ub_ + block_at(repeat, 0) * kBlockBytes;
    if (operand.block_stride == 1 && active.blocks == 8 && active.whole) return void(std::memcpy(start, &lanes, kRepeatBytes));
    for (int block = 0; block < active.blocks; ++block) {
      uint8_t* to = start + block * operand.block_stride * kBlockBytes;
      const uint8_t* from = lanes.u8 + block * kBlockBytes;
      if (active.bytes[block] == ~0u) std::memcpy(to, from, kBlockBytes);
      else for (uint32_t left = active.bytes[block]; left; left &= left - 1) to[__builtin_ctz(left)] = from[__builtin_ctz(left)];
    }
  }

  // Tells the hazard check of every repeat at once.
  void touch(bool write) const {
    if (!machine->launch.analyse || !sweep_.repeats) return;
    Hazards& hazards = machine->hazards;
    const int64_t alike = sweep_.repeats - (sweep_.last_mask != sweep_.mask);
    const int64_t distinct = operand.repeat_stride ? alike : 1, blocks = operand.block_stride ? usual_.blocks : 1;
    const auto touch_parts = [&](int64_t repeat) {
      each_block(repeat, [&](int position, int64_t block) { hazards.touch_bytes(PIPE_V, write, block, active_in(repeat).bytes[position]); });
    };
    if (usual_.whole)
      hazards.touch_blocks(PIPE_V, write, [distinct, blocks, at = operand, first = first_block](auto f) {
        for (int64_t repeat = 0; repeat < distinct; ++repeat)
          for (int64_t block = 0; block < blocks; ++block) f(first + repeat * at.repeat_stride + block * at.block_stride);
      });
    else for (int64_t repeat = 0; repeat < distinct; ++repeat) touch_parts(repeat);
    if (alike < sweep_.repeats) touch_parts(alike);
  }

  // Calls f with the position in the repeat, and the number in UB, of each active block.
  template <class F> void each_block(int64_t repeat, F f) const {
    const Active& active = active_in(repeat);
    for (int position = 0; position < active.blocks; ++position)
      if (active.bytes[position]) f(position, block_at(repeat, position));
  }

  int64_t block_at(int64_t repeat, int position) const { return first_block + repeat * operand.repeat_stride + position * operand.block_stride; }
  int blocks() const { return usual_.blocks; }

  // Whether it is plain from the strides that no block is touched twice.
  bool is_spread() const {
    const int64_t across = (blocks() - 1) * operand.block_stride, along = (sweep_.repeats - 1) * operand.repeat_stride;
    return (blocks() == 1 || operand.block_stride) &&
           (sweep_.repeats == 1 || operand.repeat_stride > across || (operand.repeat_stride && operand.block_stride > along));
  }

  const Operand operand;
  const int size;
  int64_t first_block, last_block;

 private:
  // A bit for each byte of each block. `whole` says that the first `blocks` have all theirs.
  struct Active {
    uint32_t bytes[8];
    int blocks;
    bool whole;
  };

  const Active& active_in(int64_t repeat) const { return repeat == sweep_.repeats - 1 ? last_ : usual_; }

  Active active_bytes(Bits mask) const {
    const int per_block = kBlockBytes / size;
    const uint32_t all_lanes = (uint64_t(1) << per_block) - 1;
    Active active = {{}, 0, true};
    for (; mask; mask >>= per_block, ++active.blocks) {
      uint32_t lanes = uint32_t(mask) & all_lanes, &bytes = active.bytes[active.blocks];
      if (lanes == all_lanes) bytes = ~0u;
      else for (active.whole = false; lanes; lanes &= lanes - 1) bytes |= ((1u << size) - 1) << (__builtin_ctz(lanes) * size);
    }
    return active;
  }

  const Sweep& sweep_;
  uint8_t* ub_;
  Active usual_, last_;
};

}  // namespace vt
