// Flags and barriers between a core's pipes, and the pool of event ids.
#pragma once
#include "options.h"

namespace vt {

using AscendC::HardEvent;

constexpr int source_of(HardEvent event) { return int(event) / 8; }
constexpr int target_of(HardEvent event) { return int(event) % 8; }
constexpr HardEvent reversed(HardEvent event) { return HardEvent(target_of(event) * 8 + source_of(event)); }

inline void flag(bool set, HardEvent event, int id, Line line, bool by_library = true) {
  if (event != HardEvent::V_V) vt_flag(set, source_of(event), target_of(event), id, int(line), by_library);
  else if (set) vt_barrier(PIPE_V, int(line));
}

inline void vector_barrier(Line line) { vt_barrier(PIPE_V, int(line)); }

class EventPool {
 public:
  int lowest_free(HardEvent event, Line line) const {
    if (taken_[int(event)] == 0xFF)
      fail("out of events", "all 8 ids between these two pipes are taken; use fewer buffers, or release an id", line);
    return __builtin_ctz(~taken_[int(event)]);
  }
  int take(HardEvent event, Line line) {
    const int id = lowest_free(event, line);
    taken_[int(event)] |= 1 << id;
    return id;
  }
  void release(HardEvent event, int id) { taken_[int(event)] &= ~(1 << id); }

 private:
  uint8_t taken_[32] = {};
};

// A flag that has been set, and that nothing has waited for yet.
struct PendingFlag {
  void wait(Line line) {
    if (!pool) return;
    flag(false, event, id, line);
    std::exchange(pool, nullptr)->release(event, id);
  }

  EventPool* pool = nullptr;  // which the id goes back to
  HardEvent event{};
  int id = 0;
};

}  // namespace vt

namespace AscendC {

template <HardEvent kEvent> void SetFlag(int32_t id, VT_LINE) { vt::flag(true, kEvent, id, line, false); }
template <HardEvent kEvent> void WaitFlag(int32_t id, VT_LINE) { vt::flag(false, kEvent, id, line, false); }
template <pipe_t kPipe> void PipeBarrier(VT_LINE) { vt_barrier(kPipe, int(line)); }

template <pipe_t kFrom, pipe_t kTo> struct TQueSync {
  void SetFlag(TEventID id, VT_LINE) { vt_flag(true, kFrom, kTo, id, int(line)); }
  void WaitFlag(TEventID id, VT_LINE) { vt_flag(false, kFrom, kTo, id, int(line)); }
};

inline void InitSocState(VT_LINE) {
  set_atomic_none(line);
  set_mask_norm(line);
  set_vector_mask(FULL_MASK, FULL_MASK, line);
}

}  // namespace AscendC
