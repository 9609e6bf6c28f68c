// What a launch finds, as data. Python adds the buffers' names and the source text.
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

// `address` is in UB, or in an argument if its top bits are set, or -1. Only a hazard has an `other_line`.
struct Place {
  int line = 0;
  int64_t address = -1;
  int pipe = PIPE_S, other_line = 0;
};

struct Fault {
  std::string kind, detail;
  Place place;
  int block = 0;
  double time = 0;  // in cycles since its block began
  std::vector<Allocation> allocations = {};
};

inline std::string spell(const std::string& words) { return words; }
inline std::string spell(int64_t number) { return std::to_string(number); }
inline std::string spell(Op op) { return kOpNames[int(op)]; }
template <class... Parts> std::string text(Parts... parts) { return (spell(parts) + ...); }

// Stops the launch.
template <class... Parts> [[noreturn, gnu::cold]] void stop(const char* kind, Place place, Parts... detail) {
  throw Fault{kind, text(detail...), place};
}

// A loop would repeat a finding thousands of times, so a fault is kept once for each place, and a warning only once.
class Findings {
 public:
  explicit Findings(const std::vector<Allocation>& allocations) : allocations_(allocations) {}

  template <class... Parts> void fault(const char* kind, Place place, Parts... detail) {
    if (faults.size() < kMostFaults && seen_.emplace(kind, place.line, place.other_line).second)
      faults.push_back(located({kind, text(detail...), place}));
  }

  // A kind may have several variants, each of which is kept once.
  template <int kVariant = 0, class... Parts> void warn(const char* kind, Place place, Parts... detail) {
    if (seen_.emplace(kind, -1, kVariant).second) warnings.push_back(located({kind, text(detail...), place}));
  }

  Fault located(const Fault& fault) const { return {fault.kind, fault.detail, fault.place, block, started[fault.place.pipe], allocations_}; }

  std::vector<Fault> faults, warnings;
  int block = 0;
  double started[kPipes] = {};  // when each pipe began its latest instruction

 private:
  static constexpr size_t kMostFaults = 20;
  const std::vector<Allocation>& allocations_;
  std::set<std::tuple<std::string_view, int, int>> seen_;  // kinds are literals
};

}  // namespace vt
