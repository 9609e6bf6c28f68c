// Flags and barriers between a core's pipes, and the pool of event ids.
#pragma once
#include "language.h"

namespace AscendC {

using TEventID = int8_t;

#define VT_EVENT(from, to) from##_##to = PIPE_##from * 8 + PIPE_##to
enum class HardEvent : uint8_t {
  VT_EVENT(MTE2, V), VT_EVENT(V, MTE2), VT_EVENT(MTE3, V), VT_EVENT(V, MTE3), VT_EVENT(MTE2, MTE3), VT_EVENT(MTE3, MTE2),
  VT_EVENT(S, V), VT_EVENT(V, S), VT_EVENT(S, MTE2), VT_EVENT(MTE2, S), VT_EVENT(S, MTE3), VT_EVENT(MTE3, S), VT_EVENT(V, V),
};
#undef VT_EVENT

}  // namespace AscendC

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
