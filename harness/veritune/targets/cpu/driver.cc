// Runs a compiled kernel over any number of rows, on several threads.
//
// The threads are OpenMP's, so that in a process with PyTorch both use one pool instead of spinning against each other.
#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

constexpr int kMaxArrays = 12;
constexpr int64_t kLine = 64;

// Does whole blocks, of which the first `rows` rows count towards its column sums. It adds those to the start of
// `scratch`. Called with no blocks, it writes the outputs that are made from the sums there.
// A kernel of several passes does the one that `turn` names, and leaves in `kept` what the later ones need.
using Kernel = void (*)(int64_t blocks, int64_t aligned, void* scratch, void*, void*, void*, void*, void*, void*, void*,
                        void*, void*, void*, void*, void*, int64_t rows, int64_t plane, int64_t turn, float* kept);

struct Plan {
  Kernel kernel;
  int64_t block_rows;
  int64_t tile_blocks;    // blocks that a thread takes at a time; 0 gives each thread one equal share
  int64_t thread_blocks;  // the fewest blocks that are worth a thread
  int64_t scratch_bytes;
  int64_t sum_floats;  // the room that the column sums take in the scratch memory
  int64_t sum_lanes;   // the partial sums that share one column's rows
  int64_t classes;
  int64_t planar;  // a bit for each array that is laid out as (images, classes, plane)
  int64_t inputs;
  int64_t arrays;
  int64_t passes;
  int64_t over_rows;  // a bit for each pass that goes over the rows; any other is one call with no blocks
  int64_t kept_floats;
  int64_t row_bytes[kMaxArrays];  // 0 for an array that has no rows
};

struct Call {
  int64_t rows;
  int64_t threads;
  int64_t plane;     // the rows in an image, if any array is planar
  int64_t repeated;  // a bit for each float32 input with a value per row that is given as one value for them all
  int64_t summed;    // a bit for each float32 output with a value per row that is given as one double, for their sum
};

namespace {

// Sums are taken in float32 over a short stretch of rows, and in double from there. The tiles that threads take then
// depend on the row count alone and are added in order, so the result has the same bits on any number of threads.
constexpr int64_t kStretchRows = 1024;
constexpr int64_t kTermsInFloat = 64;
constexpr int64_t kMostSummedTiles = 256;

// GNU OpenMP's pool does not survive a fork, so a forked child stays on one thread.
std::atomic<bool> forked{false};
const int kWatchingForks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// Subnormal results are slow on x86, and softmax of spread-out logits is full of them. Inputs are read as they are.
class FlushSubnormals {
#if defined(__SSE2__)
  unsigned saved_ = _mm_getcsr();

 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() {
    _mm_sfence();  // streaming stores must land before the caller reads them
    _mm_setcsr(saved_);
  }
#endif
};

int64_t divided_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
int64_t whole_lines(int64_t bytes) { return divided_up(bytes, kLine) * kLine; }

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

double sum_of(const float* values, int64_t count) {
  constexpr int kChains = 32;
  float chains[kChains] = {};
  int64_t at = 0;
  for (; at + kChains <= count; at += kChains)
    for (int chain = 0; chain < kChains; ++chain) chains[chain] += values[at + chain];
  double total = 0;
  for (; at < count; ++at) total += values[at];
  for (float chain : chains) total += chain;
  return total;
}

struct Pass {
  int64_t turn;
  float* kept;
};

// One thread's part in a pass.
class Worker {
 public:
  Worker(const Plan& plan, const Call& call, char* const* arrays, Pass pass)
      : plan_(plan), call_(call), arrays_(arrays), pass_(pass) {
    if (call.repeated || call.summed) stretch_ = kStretchRows;
    if (plan.sum_floats) stretch_ = kTermsInFloat * plan.sum_lanes;
    stretch_ = std::max(std::min(stretch_, call.rows), plan.block_rows);
    int64_t bytes = whole_lines(plan.scratch_bytes), offsets[kMaxArrays];
    const bool copies = call.rows % plan.block_rows || (plan.planar && call.plane % plan.block_rows);
    for (int i = 0; i < plan.arrays; ++i) {
      offsets[i] = bytes;
      bytes += whole_lines(plan.row_bytes[i] * (is_one_value(i) ? stretch_ : copies ? plan.block_rows : 0));
    }
    if (!(scratch_ = thread_memory(bytes))) return;
    for (int i = 0; i < plan.arrays; ++i) own_[i] = plan.row_bytes[i] ? scratch_ + offsets[i] : arrays[i];
    if (arrays[plan.arrays - 1] == arrays[0]) own_[plan.arrays - 1] = own_[0];  // a kernel that works in place
    for (int i = 0; i < plan.inputs; ++i)
      if (is_one_value(i)) std::fill_n(floats(own_[i]), stretch_, *floats(arrays[i]));
  }

  bool has_memory() const { return scratch_; }

  // Does rows [row, end), and adds to `totals` the column sums and then the sum of each `summed` output.
  void run(int64_t row, int64_t end, double* totals) {
    while (row < end) {
      const int64_t room = std::min({end - row, stretch_, rows_in_a_line(row)});
      const int64_t blocks = room / plan_.block_rows;
      const int64_t count = blocks ? blocks * plan_.block_rows : std::min(plan_.block_rows, end - row);
      std::fill_n(floats(scratch_), plan_.sum_floats, 0.0f);
      blocks ? run_in_place(row, blocks) : run_on_copies(row, count);
      for (int64_t i = 0; i < plan_.sum_floats; ++i) totals[i] += floats(scratch_)[i];
      for (int i = plan_.inputs, at = plan_.sum_floats; i < plan_.arrays; ++i)
        if (is_summed(i)) totals[at++] += sum_of(floats(own_[i]), count);
      row += count;
    }
  }

  void write_sums(const double* totals) {
    for (int i = plan_.inputs, at = plan_.sum_floats; i < plan_.arrays; ++i)
      if (is_summed(i)) std::memcpy(arrays_[i], totals + at++, sizeof(double));
    std::copy_n(totals, plan_.sum_floats, floats(scratch_));
    if (plan_.sum_floats) run_without_rows();
  }

  void run_without_rows() { launch(0, false, own_, 0, 0); }

 private:
  static float* floats(char* bytes) { return reinterpret_cast<float*>(bytes); }
  bool is_summed(int i) const { return call_.summed >> i & 1; }
  bool is_one_value(int i) const { return (call_.repeated >> i & 1) || is_summed(i); }
  bool is_planar(int i) const { return plan_.planar >> i & 1; }
  int64_t rows_in_a_line(int64_t row) const { return plan_.planar ? call_.plane - row % call_.plane : INT64_MAX; }

  char* place(int i, int64_t row) const {
    if (!is_planar(i)) return arrays_[i] + row * plan_.row_bytes[i];
    const int64_t within = row % call_.plane;
    return arrays_[i] + (row - within) * plan_.row_bytes[i] + within * (plan_.row_bytes[i] / plan_.classes);
  }

  void launch(int64_t blocks, bool aligned, char* const* a, int64_t rows, int64_t plane) {
    plan_.kernel(blocks, aligned, scratch_, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11],
                 rows, plane, pass_.turn, pass_.kept);
  }

  void run_in_place(int64_t row, int64_t blocks) {
    char* at[kMaxArrays] = {};
    bool aligned = !plan_.planar || call_.plane % plan_.block_rows == 0;
    for (int i = 0; i < plan_.arrays; ++i) {
      at[i] = is_one_value(i) ? own_[i] : place(i, row);
      if (i >= plan_.inputs && !is_one_value(i)) aligned &= reinterpret_cast<uintptr_t>(arrays_[i]) % kLine == 0;
    }
    launch(blocks, aligned, at, blocks * plan_.block_rows, call_.plane);
  }

  // A block that is short, or lies in several images, runs on padded copies, so that the kernel has no scalar tail.
  void run_on_copies(int64_t row, int64_t count) {
    for (int i = 0; i < plan_.inputs; ++i) {
      if (is_one_value(i)) continue;
      if (count < plan_.block_rows) std::memset(own_[i], 0, plan_.block_rows * plan_.row_bytes[i]);
      each_piece(i, row, count, [](char* copy, char* original, int64_t bytes) { std::memcpy(copy, original, bytes); });
    }
    launch(1, false, own_, count, plan_.block_rows);
    for (int i = plan_.inputs; i < plan_.arrays; ++i) {
      if (is_one_value(i)) continue;
      each_piece(i, row, count, [](char* copy, char* original, int64_t bytes) { std::memcpy(original, copy, bytes); });
    }
  }

  template <typename Move>
  void each_piece(int i, int64_t row, int64_t count, Move move) {
    if (!is_planar(i)) return move(own_[i], place(i, row), count * plan_.row_bytes[i]);
    const int64_t item = plan_.row_bytes[i] / plan_.classes;
    for (int64_t done = 0, length; done < count; done += length) {
      length = std::min(count - done, rows_in_a_line(row + done));
      char* original = place(i, row + done);
      for (int64_t c = 0; c < plan_.classes; ++c)
        move(own_[i] + (c * plan_.block_rows + done) * item, original + c * call_.plane * item, length * item);
    }
  }

  const Plan& plan_;
  const Call& call_;
  char* const* arrays_;
  const Pass pass_;
  int64_t stretch_ = INT64_MAX;  // the most rows in one launch
  char* scratch_;
  char* own_[kMaxArrays] = {};  // this thread's copy of each array that has rows
  FlushSubnormals flush_;
};

// Work stealing over runs of tiles. A thread finishes its own run, which is what it prefetches, and then helps the others.
class TileQueue {
 public:
  TileQueue(int64_t tiles, int runs) : tiles_(tiles), runs_(std::min(runs, kMostRuns)) {
    for (int run = 0; run < runs_; ++run) next_[run] = start(run);
  }

  template <typename Work>
  void drain(int thread, Work work) {
    for (int turn = 0; turn < runs_; ++turn) {
      const int run = (thread + turn) % runs_;
      for (int64_t tile; next_[run] < start(run + 1) && (tile = next_[run]++) < start(run + 1);) work(tile);
    }
  }

 private:
  static constexpr int kMostRuns = 256;
  int64_t start(int run) const { return tiles_ * run / runs_; }

  const int64_t tiles_;
  const int runs_;
  std::atomic<int64_t> next_[kMostRuns];
};

// Linux may wake a thread on the core of another, and leave it there. OpenMP's threads spin while they wait, so each
// call would then take two time slices, some milliseconds. Here a thread that finds its core taken moves to a free one.
class Cores {
 public:
  Cores() { take(sched_getcpu()); }  // the caller's

  void settle() {
    cpu_set_t allowed, free;
    if (!take(sched_getcpu()) && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
      free = allowed;
      for (int core = 0; core < CPU_SETSIZE; ++core)
        if (taken_[core / 64] >> core % 64 & 1) CPU_CLR(core, &free);
      // This fails if no core is free. Otherwise the thread has moved, and need not stay bound.
      if (sched_setaffinity(0, sizeof free, &free) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
      take(sched_getcpu());
    }
    ++settled_;
  }

  // A thread that has not started yet may be waiting for this very core.
  void let_others_start() const {
    while (settled_ < omp_get_num_threads() - 1) sched_yield();
  }

 private:
  bool take(int core) {
    if (core < 0 || core >= CPU_SETSIZE) return true;
    const uint64_t bit = uint64_t{1} << core % 64;
    return !(taken_[core / 64].fetch_or(bit) & bit);
  }

  std::atomic<uint64_t> taken_[CPU_SETSIZE / 64] = {};
  std::atomic<int> settled_{0};
};

int64_t summed_tile_blocks(const Plan& plan, int64_t blocks) {
  const int64_t fewest_rows = plan.sum_floats ? 2 * kTermsInFloat * plan.sum_lanes : plan.planar ? kStretchRows : 1;
  const int64_t unit = divided_up(fewest_rows, plan.block_rows);
  return divided_up(std::max(divided_up(blocks, kMostSummedTiles), plan.thread_blocks), unit) * unit;
}

int over_rows(const Plan* plan, const Call* call, char* const* arrays, Pass pass) {
  const int64_t blocks = divided_up(call->rows, plan->block_rows);
  const int team = forked ? 1 : std::max<int64_t>(1, std::min(call->threads, blocks / plan->thread_blocks));
  const int64_t width = plan->sum_floats + __builtin_popcountll(call->summed);
  int64_t tile = std::max<int64_t>(1, divided_up(blocks, team));
  if (team > 1 && plan->tile_blocks) tile = std::min(tile, plan->tile_blocks);
  if (width) tile = summed_tile_blocks(*plan, blocks);
  const int64_t tiles = divided_up(blocks, tile), tile_rows = tile * plan->block_rows;
  const std::unique_ptr<double[]> totals(new (std::nothrow) double[std::max<int64_t>(1, tiles) * width]());
  if (!totals) return 1;

  TileQueue queue(tiles, width || !plan->tile_blocks ? team : 1);
  std::atomic<int> failed{0};
  const auto work = [&](int thread) {
    Worker worker(*plan, *call, arrays, pass);
    if (!worker.has_memory()) return void(failed = 1);
    queue.drain(thread, [&](int64_t at) {
      worker.run(at * tile_rows, std::min((at + 1) * tile_rows, call->rows), totals.get() + at * width);
    });
  };
  if (team == 1) {
    work(0);
  } else {
    Cores cores;
#pragma omp parallel num_threads(team)
    {
      if (omp_get_thread_num()) cores.settle();
      work(omp_get_thread_num());
      cores.let_others_start();
    }
  }
  if (failed || !width) return failed;

  for (int64_t at = 1; at < tiles; ++at)
    for (int64_t i = 0; i < width; ++i) totals[i] += totals[at * width + i];
  Worker last(*plan, *call, arrays, pass);
  if (last.has_memory()) last.write_sums(totals.get());
  return !last.has_memory();
}

}  // namespace

// Returns 0, or 1 if memory ran out.
extern "C" int veritune_call(const Plan* plan, const Call* call, char* const* arrays) {
  if (plan->passes == 1) return over_rows(plan, call, arrays, {});
  const std::unique_ptr<float[]> kept(new (std::nothrow) float[plan->kept_floats]);
  if (!kept) return 1;
  for (Pass pass{0, kept.get()}; pass.turn < plan->passes; ++pass.turn) {
    if (plan->over_rows >> pass.turn & 1) {
      if (over_rows(plan, call, arrays, pass)) return 1;
    } else {
      Worker worker(*plan, *call, arrays, pass);
      if (!worker.has_memory()) return 1;
      worker.run_without_rows();
    }
  }
  return 0;
}
