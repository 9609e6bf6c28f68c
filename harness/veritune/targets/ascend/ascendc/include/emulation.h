// For the advanced calls whose instructions we do not reproduce. Their values are computed on the host, in double, and
// rounded once. Their accesses are real, and their time is that of some `passes` of a plain instruction.
#pragma once
#include "masks.h"

namespace vt {

VT_UNWATCHED inline double peek(const View& tensor, int64_t index) {
  const void* at = base + tensor.address + index * tensor.size;
  switch (tensor.type) {
    case Type::float16: return *static_cast<const Float16*>(at);
    case Type::bfloat16: return __builtin_bit_cast(float, uint32_t(*static_cast<const uint16_t*>(at)) << 16);
    case Type::float32: return *static_cast<const float*>(at);
    case Type::int8: return *static_cast<const int8_t*>(at);
    case Type::uint8: return *static_cast<const uint8_t*>(at);
    case Type::int16: return *static_cast<const int16_t*>(at);
    case Type::uint16: return *static_cast<const uint16_t*>(at);
    case Type::int32: return *static_cast<const int32_t*>(at);
    case Type::uint32: return *static_cast<const uint32_t*>(at);
    default: return *static_cast<const int64_t*>(at);
  }
}

VT_UNWATCHED inline void poke(const View& tensor, int64_t index, double value) {
  void* at = base + tensor.address + index * tensor.size;
  if (tensor.type == Type::float16) *static_cast<Float16*>(at) = value;
  else if (tensor.type == Type::bfloat16) *static_cast<uint16_t*>(at) = bfloat16_t(value).bits;
  else if (tensor.type == Type::float32) *static_cast<float*>(at) = value;
  else if (const int64_t whole = value; true) std::memcpy(at, &whole, tensor.size);
}

// A tensor's values on the host.
class HostValues {
 public:
  explicit HostValues(int64_t count) : count(count), values_(static_cast<double*>(__builtin_calloc(count, sizeof(double)))) {}
  HostValues(const View& src, int64_t count, int passes, Line line) : HostValues(count) {
    const View halves = src.as<half>();
    src.expect_room(count * src.size, line);
    const CountingMask mask(count * src.size / 2, line);
    // A comparison into the register reads its lanes, and writes no memory.
    for (int pass = 0; pass < passes; ++pass) VectorCall{{Op::vcmp, ~0u}, line, halves, halves, halves}.repeat(1, AscendC::BinaryRepeatParams());
    vector_barrier(line);
    for (int64_t i = 0; i < count; ++i) values_[i] = peek(src, i);
  }
  HostValues(const HostValues&) = delete;
  ~HostValues() { __builtin_free(values_); }

  VT_UNWATCHED double& operator[](int64_t index) const { return values_[index]; }

  void store(const View& dst, int passes, Line line) const {
    dst.expect_room(count * dst.size, line);
    const CountingMask mask(divide_up(count * dst.size, 2), line);
    for (int pass = 0; pass < passes; ++pass) {
      fill(dst.as<uint16_t>(), 0, line).contiguous();
      vector_barrier(line);
    }
    for (int64_t i = 0; i < count; ++i) poke(dst, i, values_[i]);
  }

  const int64_t count;

 private:
  double* values_;
};

// The temporary tensor of an advanced call: the one that it is given, or the UB that no InitBuffer has taken.
struct Scratch {
  Scratch() = default;
  Scratch(const LocalTensor<uint8_t>& given) : given(&given.view) {}

  View view(Line line) const { return given ? *given : spare_ub(line); }

  // Nothing that was in it survives the call.
  void spoil(int64_t bytes, Line line) const {
    const View room = view(line);
    fill(room.as<uint16_t>(), 0xFFFF, line).counted(std::min(bytes, room.bytes) / 2);
    vector_barrier(line);
  }

  const View* given = nullptr;
};

}  // namespace vt
