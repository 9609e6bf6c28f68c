// Faults, as data. Python adds the buffers' names and the source text.
#pragma once
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "abi.h"

namespace vt {

constexpr int kPipes = 4;
constexpr int kBlockBytes = 32;
inline const char* const kPipeNames[kPipes] = {"S", "V", "MTE2", "MTE3"};
#define VT_NAME(name) #name,
inline const char* const kOpNames[] = {VT_OPCODES(VT_NAME)};

// `address` is in UB, or in an argument if its top bits are set, or -1.
struct Fault {
  std::string kind, detail;
  int line = 0;
  int64_t address = -1;
  int other_line = 0;
  int pipe = PIPE_S;
  int block = 0;
  double time = 0;  // in cycles since its block began
  std::vector<Allocation> allocations = {};
};

class Faults {
 public:
  explicit Faults(const std::vector<Allocation>& allocations) : allocations_(allocations) {}

  // Keeps one fault per place: a loop would otherwise repeat it thousands of times.
  bool is_new(const char* kind, int line, int other_line) {
    return list.size() < kLimit && seen_.emplace(kind, line, other_line).second;
  }
  void add(Fault fault) {
    fault.block = block;
    fault.time = started[fault.pipe];
    fault.allocations = allocations_;
    list.push_back(fault);
  }
  bool is_first(const char* kind) { return is_new(kind, 0, 0); }

  std::vector<Fault> list;
  int block = 0;
  double started[kPipes] = {};  // when each pipe began its latest instruction

 private:
  static constexpr size_t kLimit = 20;
  const std::vector<Allocation>& allocations_;
  std::set<std::tuple<std::string_view, int, int>> seen_;  // kinds are literals
};

template <class... Parts> std::string text(const Parts&... parts) {
  auto spell = [](const auto& part) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(part)>>) return std::to_string(part);
    else return std::string(part);
  };
  return (spell(parts) + ...);
}

}  // namespace vt
