// What the vector instructions share. A repeat covers 256 bytes of its widest operand, and reads before it writes.
#pragma once
#include "banks.h"
#include "overlap.h"

namespace vt {

inline int lanes_of(const Instruction& in) { return kRepeatBytes / std::max({size_of(in.to), size_of(in.from), 2}); }

[[noreturn]] inline void not_simulated(const Instruction& in, const char* form) {
  throw Fault{"not simulated", text(kOpNames[int(in.op)], " ", form), in.line};
}

inline float larger(float a, float b) { return a < b || b != b ? b : a; }
inline float smaller(float a, float b) { return b < a || b != b ? b : a; }

}  // namespace vt
