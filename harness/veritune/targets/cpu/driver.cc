// Runs a compiled kernel over any number of rows, on several threads.
//
// The threads are OpenMP's, so that in a process with PyTorch both use one pool instead of spinning against each other.
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

constexpr int kMaxArrays = 12;
constexpr int64_t kLine = 64;

using Kernel = void (*)(int64_t blocks, int64_t aligned, void* scratch, void*, void*, void*, void*, void*, void*, void*,
                        void*, void*, void*, void*, void*);

struct Plan {
  Kernel kernel;
  int64_t block_rows;
  int64_t tile_blocks;    // blocks that a thread takes at a time; 0 gives each thread one equal share
  int64_t thread_blocks;  // the fewest blocks that are worth a thread
  int64_t scratch_bytes;
  int64_t inputs;
  int64_t arrays;
  int64_t row_bytes[kMaxArrays];  // 0 for an array that has no rows
};

namespace {

// GNU OpenMP's pool does not survive a fork, so a forked child stays on one thread.
std::atomic<bool> forked{false};
const int kWatchingForks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// Subnormal numbers are slow on many processors, and softmax of spread-out logits is full of them.
class FlushSubnormals {
#if defined(__SSE2__)
  unsigned saved_ = _mm_getcsr();

 public:
  FlushSubnormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushSubnormals() {
    _mm_sfence();  // streaming stores must land before the caller reads them
    _mm_setcsr(saved_);
  }
#elif defined(__aarch64__)
  uint64_t saved_;

 public:
  FlushSubnormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(saved_ | 1 << 24));
  }
  ~FlushSubnormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#endif
};

int64_t whole_lines(int64_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

char* thread_memory(int64_t bytes) {
  thread_local struct Memory {
    void* data = nullptr;
    int64_t size = -1;
    ~Memory() { std::free(data); }
  } memory;
  if (bytes > memory.size) {
    std::free(memory.data);
    memory.data = std::aligned_alloc(kLine, whole_lines(bytes) + kLine);
    memory.size = memory.data ? bytes : -1;
  }
  return static_cast<char*>(memory.data);
}

void launch(const Plan& plan, int64_t blocks, bool aligned, char* scratch, char* const* a) {
  plan.kernel(blocks, aligned, scratch, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
}

// Does blocks [first, last). A final block with too few rows runs on padded copies, so the kernel has no scalar tail.
bool run_blocks(const Plan& plan, int64_t rows, char* const* arrays, int64_t first, int64_t last) {
  const int64_t whole = std::min(last, rows / plan.block_rows);
  int64_t bytes = whole_lines(plan.scratch_bytes);
  for (int i = 0; i < plan.arrays && whole < last; ++i) bytes += whole_lines(plan.row_bytes[i] * plan.block_rows);
  char* scratch = thread_memory(bytes);
  if (!scratch) return false;

  char* at[kMaxArrays] = {};
  bool aligned = true;
  for (int i = 0; i < plan.arrays; ++i) {
    at[i] = arrays[i] + first * plan.block_rows * plan.row_bytes[i];
    if (i >= plan.inputs) aligned &= reinterpret_cast<uintptr_t>(arrays[i]) % kLine == 0;
  }
  launch(plan, whole - first, aligned, scratch, at);
  if (whole == last) return true;

  const int64_t done = whole * plan.block_rows, left = rows - done;
  char* spare = scratch + whole_lines(plan.scratch_bytes);
  for (int i = 0; i < plan.arrays; ++i) {
    const int64_t size = plan.row_bytes[i];
    if (size == 0) continue;
    at[i] = spare;
    spare += whole_lines(size * plan.block_rows);
    if (i >= plan.inputs) continue;
    std::memcpy(at[i], arrays[i] + done * size, left * size);
    std::memset(at[i] + left * size, 0, (plan.block_rows - left) * size);
  }
  launch(plan, 1, false, scratch, at);
  for (int i = plan.inputs; i < plan.arrays; ++i)
    std::memcpy(arrays[i] + done * plan.row_bytes[i], at[i], left * plan.row_bytes[i]);
  return true;
}

}  // namespace

// Returns 0, or 1 if a thread could not get its scratch memory.
extern "C" int veritune_run(const Plan* plan, int64_t rows, int64_t threads, char* const* arrays) {
  const int64_t blocks = (rows + plan->block_rows - 1) / plan->block_rows;
  const int team = forked ? 1 : std::min(threads, blocks / plan->thread_blocks);
  if (team <= 1) {
    FlushSubnormals flush;
    return !run_blocks(*plan, rows, arrays, 0, blocks);
  }
  const int64_t share = (blocks + team - 1) / team;
  const int64_t tile = plan->tile_blocks ? std::min(plan->tile_blocks, share) : share;
  std::atomic<int64_t> next{0};
  std::atomic<int> failed{0};
#pragma omp parallel num_threads(team)
  {
    FlushSubnormals flush;
    int64_t turn = omp_get_thread_num();
    for (int64_t first; (first = (plan->tile_blocks ? next++ : turn) * tile) < blocks; turn += omp_get_num_threads())
      if (!run_blocks(*plan, rows, arrays, first, std::min(first + tile, blocks))) failed = 1;
  }
  return failed;
}
