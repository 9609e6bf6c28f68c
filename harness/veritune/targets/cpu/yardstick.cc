// Fixed work whose time stands for the machine's speed just now. Stored baselines are ratios to it, so it must not change.
#include <cstdint>

namespace {

constexpr int64_t kPageFloats = 1024;

// Moves to where malloc puts a large array within its page. When the heap leaves `out` just past an input's place in
// the page, loads wait for unrelated stores, and the same work takes a tenth longer.
template <typename Float>
Float* at_fixed_offset(Float* array) {
  return array + (16 - reinterpret_cast<uintptr_t>(array)) / sizeof(float) % kPageFloats;
}

// Reads two arrays and writes a third, with about a loss kernel's arithmetic per element.
void work(const float* __restrict a, const float* __restrict b, float* __restrict out, int64_t count, int threads) {
#pragma omp parallel for simd num_threads(threads) schedule(static)
  for (int64_t i = 0; i < count; ++i) {
    float total = b[i];
#pragma GCC unroll 16
    for (int step = 0; step < 16; ++step) total = total * a[i] + 0.5f;
    out[i] = total;
  }
}

}  // namespace

extern "C" void veritune_yardstick(const float* a, const float* b, float* out, int64_t count, int threads) {
  if (count < 16 * kPageFloats) return work(a, b, out, count, threads);
  work(at_fixed_offset(a), at_fixed_offset(b), at_fixed_offset(out), count - kPageFloats, threads);
}
