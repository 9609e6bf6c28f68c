// Runs a launch's blocks, one at a time. Each has a stack of its own, so that it can pause until the others catch up.
#pragma once
#include <ucontext.h>

#include <optional>

#include "machine.h"

namespace vt {

class Blocks {
 public:
  explicit Blocks(Machine& m) : m(m) {}

  void run() {
    for (int number = 0; number < m.launch.blocks; ++number) start(number);
    while (!paused_.empty()) {
      const auto ready = std::find_if(paused_.begin(), paused_.end(), [&](auto& block) { return block->awaited->blocks == m.launch.blocks; });
      const bool is_stuck = ready == paused_.end();
      const auto next = is_stuck ? paused_.begin() : ready;
      running_ = std::move(*next);
      paused_.erase(next);
      m.findings.block = running_->number;
      if (is_stuck)
        stop("never ends", {running_->line}, "it waits for all ", m.launch.blocks, " blocks, and only ", running_->awaited->blocks, " get there");
      resume();
    }
  }

  // Tells the other cores that all this block has given to `pipe` is done.
  void signal(int pipe, int flag, int line) {
    Arrivals& arrivals = arrivals_[{flag, running_->signals[flag]++}];
    arrivals = {arrivals.blocks + 1, std::max(arrivals.time, m.launch.analyse ? m.cycles.signal(pipe, line) : 0)};
    ++m.global.phase.signals;
    m.global.samples.note_join();
  }

  // Returns once every block has signalled `flag`, with the core as it was.
  void wait(int flag, int line) {
    if (m.launch.blocks > m.chip.cores)
      stop("never ends", {line}, "it waits for all ", m.launch.blocks, " blocks, and only ", int(m.chip.cores), " run at once");
    const Arrivals& arrivals = arrivals_[{flag, running_->waits[flag]++}];
    running_->awaited = &arrivals;
    running_->line = line;
    auto core = std::tie(m.hazards, m.cycles, m.registers, m.global.phase);
    const auto saved = std::apply([](auto&... parts) { return std::tuple(parts...); }, core);
    const std::vector<uint8_t> ub(m.ub, m.ub + m.ub_bytes);
    swapcontext(&running_->context, &scheduler_);
    core = saved;
    std::copy(ub.begin(), ub.end(), m.ub);
    ++m.global.phase.waits;
    // The signal goes out to the memory system and back, as a store and a load do.
    if (m.launch.analyse) m.cycles.wait(PIPE_S, {arrivals.time + m.chip.store_latency + m.chip.load_latency, PIPE_S, "cores", line});
  }

  // For each block that began: its cycles, and then the busy cycles of each pipe.
  std::vector<std::array<double, 1 + kPipes>> times;

 private:
  static constexpr size_t kStackBytes = 8 << 20;

  struct Arrivals {
    int blocks;
    double time;
  };
  struct Block {
    int number = 0, line = 0;
    const Arrivals* awaited = nullptr;
    std::map<int, int> signals, waits;  // by flag
    ucontext_t context;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
  };

  void start(int number) {
    times.emplace_back();
    if (m.global.samples.skips(number)) return;
    if (!running_) running_ = std::make_unique<Block>();
    running_->number = number;
    running_->signals = running_->waits = {};
    m.start_block(number);
    getcontext(&running_->context);
    running_->context.uc_stack = {running_->stack.get(), 0, kStackBytes};
    running_->context.uc_link = &scheduler_;
    makecontext(&running_->context, run_kernel, 0);
    const int64_t repeats = m.counts.repeats;
    resume();
    m.global.samples.note_repeats(number, m.counts.repeats - repeats);
  }

  // No exception may leave a block's own stack.
  static void run_kernel() {
    try {
      machine->launch.entry(machine->addresses.data());
      machine->end_block();
    } catch (const Fault& fatal) {
      machine->blocks->fatal_ = fatal;
    }
  }

  void resume() {
    running_->awaited = nullptr;
    swapcontext(&scheduler_, &running_->context);
    times[running_->number][0] = m.cycles.end();
    std::copy_n(m.cycles.busy.begin(), kPipes, times[running_->number].begin() + 1);
    if (fatal_) throw *fatal_;
    if (running_->awaited) paused_.push_back(std::move(running_));
  }

  Machine& m;
  ucontext_t scheduler_;
  std::unique_ptr<Block> running_;
  std::vector<std::unique_ptr<Block>> paused_;
  std::map<std::pair<int, int>, Arrivals> arrivals_;  // by flag, and how often a block has signalled it before
  std::optional<Fault> fatal_;
};

}  // namespace vt
