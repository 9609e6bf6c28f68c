// Fixed work whose time stands for the machine's speed just now. Stored baselines are ratios to it, so it must not change.
#include <cstdint>

// Reads two arrays and writes a third, with about a loss kernel's arithmetic per element.
extern "C" void veritune_yardstick(const float* __restrict a, const float* __restrict b, float* __restrict out,
                                   int64_t count, int threads) {
#pragma omp parallel for simd num_threads(threads) schedule(static)
  for (int64_t i = 0; i < count; ++i) {
    float total = b[i];
#pragma GCC unroll 16
    for (int step = 0; step < 16; ++step) total = total * a[i] + 0.5f;
    out[i] = total;
  }
}
