// One pass over a batch's class ids, which checks them and finds what a mean divides by.
#include <algorithm>
#include <cstdint>

namespace {

constexpr int64_t kChunk = 1024;

template <typename Id>
bool tally(const Id* ids, int64_t count, int64_t limit, int64_t ignored, const float* weights, double* total) {
  for (int64_t start = 0; start < count; start += kChunk) {
    const int64_t end = std::min(start + kChunk, count);
    int64_t counted = 0;
    uint64_t largest = 0;  // read as unsigned, a negative id is huge
    for (int64_t i = start; i < end; ++i) {
      const int64_t id = ids[i];
      counted += id != ignored;
      largest = std::max<uint64_t>(largest, id != ignored ? id : 0);
    }
    if (largest >= uint64_t(limit)) return false;
    if (!weights) {
      *total += counted;
      continue;
    }
    double weight = 0;
#pragma omp simd reduction(+ : weight)
    for (int64_t i = start; i < end; ++i) weight += ids[i] != ignored ? weights[ids[i]] : 0.0f;
    *total += weight;
  }
  return true;
}

}  // namespace

// Returns whether every id is `ignored` or in [0, limit). Adds to `total` the others' weights, which are 1 if null.
extern "C" bool veritune_tally(const void* ids, int64_t id_bytes, int64_t count, int64_t limit, int64_t ignored,
                               const float* weights, double* total) {
  return id_bytes == 4 ? tally(static_cast<const int32_t*>(ids), count, limit, ignored, weights, total)
                       : tally(static_cast<const int64_t*>(ids), count, limit, ignored, weights, total);
}
