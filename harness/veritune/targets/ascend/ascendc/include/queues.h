// TPipe, which hands out UB, and the queues, whose calls are flags between the pipe that fills a buffer and its reader.
#pragma once
#include "events.h"
#include "tensors.h"

namespace vt {

using AscendC::LocalTensor;
using AscendC::TPosition;

constexpr int kMostBuffers = 64;

struct QueueSlot {
  int64_t address, bytes;
  bool is_allocated;
  PendingFlag filled, freed;
};

// A range of UB that is handed out from its start: a TPipe's, or a TBufPool's.
class BufferPool {
 public:
  template <class Que> bool InitBuffer(Que& que, uint8_t buffers, uint32_t bytes, VT_LINE) { return hand_out(que.queue, buffers, bytes, line); }
  template <class Buf> bool InitBuffer(Buf& buf, uint32_t bytes, VT_LINE) { return hand_out(buf.single, 1, bytes, line); }

  bool InitBufPool(BufferPool& pool, uint32_t bytes, VT_LINE) {
    pool.start_ = pool.top = take(round_up(bytes, kBlock), line);
    pool.end_ = top;
    return true;
  }
  bool InitBufPool(BufferPool& pool, uint32_t bytes, const BufferPool& shared) {
    pool.start_ = pool.top = shared.start_;
    pool.end_ = pool.start_ + round_up(bytes, kBlock);
    return true;
  }

  void Reset(VT_LINE) {
    wait_for_frees(line);
    top = start_, used_ = 0;
  }

  // It is reported at the first use, when the sizes of all the buffers are known.
  void require_fit() const {
    if (top > end_) fail("ub overflow", Message("InitBuffer hands out %ld bytes of %ld", top - start_, end_ - start_), overflows_on_);
  }

  void wait_for_frees(Line line) {
    for (int i = 0; i < used_; ++i) slots_[i].freed.wait(line);
  }

  int64_t top = 0;

 private:
  int64_t take(int64_t bytes, Line line) {
    if (top <= end_) overflows_on_ = line;
    return std::exchange(top, top + bytes);
  }

  template <class Queue> bool hand_out(Queue& queue, int buffers, int64_t bytes, Line line) {
    if (!queue.is_simulated) fail("cube unit", "this buffer lies in the cube unit's memory, which is not simulated", line);
    if (used_ + buffers > kMostBuffers) fail("queue misuse", "a TPipe holds at most 64 buffers", line);
    bytes = round_up(bytes, kBlock);
    vt_allocation({top, bytes, buffers, source_of(queue.event), target_of(queue.event), int(line)});
    queue.slots = slots_ + used_;
    queue.buffers = buffers, queue.cursor = queue.waiting = 0;
    for (int i = 0; i < buffers; ++i) slots_[used_++] = {take(bytes, line), bytes, false};
    if (start_ || end_ != kUbBytes) require_fit();  // no later call checks a TBufPool
    return true;
  }

  int64_t start_ = 0, end_ = kUbBytes;
  Line overflows_on_{};
  int used_ = 0;
  QueueSlot slots_[kMostBuffers];
};

struct PipeState : BufferPool {
  EventPool events;
};
inline thread_local PipeState* current_pipe;

inline void start_block(bool auto_sync) {
  base = vt_use_plain_pointers(auto_sync);
  current_pipe = nullptr;
}

inline PipeState& require_pipe(Line line) {
  if (!current_pipe) fail("queue misuse", "this call needs a TPipe, and none has been made", line);
  return *current_pipe;
}

inline PendingFlag raise_flag(HardEvent event, Line line) {
  const int id = require_pipe(line).events.take(event, line);
  flag(true, event, id, line);
  return {&current_pipe->events, event, id};
}

// A flag that is set and waited for at once, as the library puts between its own steps.
inline void fence(HardEvent event, Line line) {
  const int id = current_pipe ? current_pipe->events.lowest_free(event, line) : 0;
  flag(true, event, id, line);
  flag(false, event, id, line);
}

// The UB that no InitBuffer has taken, where a call that is given no temporary tensor works.
inline View spare_ub(Line line) {
  constexpr int64_t kEnd = kUbBytes - 256;  // the rest is for messages to the cube unit
  const int64_t top = require_pipe(line).top;
  if (top >= kEnd) fail("ub overflow", "InitBuffer has left no UB for this call's temporary values", line);
  return {top, kEnd - top};
}

// The flag of an EnQue. One of a FreeTensor runs the other way.
constexpr HardEvent event_between(TPosition from, TPosition to) {
  return from == TPosition::GM ? HardEvent::MTE2_V : to == TPosition::GM ? HardEvent::V_MTE3 : HardEvent::MTE2_MTE3;
}

constexpr bool is_in_vector_core(TPosition position) {
  return position == TPosition::GM || (position >= TPosition::VECIN && position <= TPosition::VECCALC);
}

// A copy of a queue shares its buffers, but has an order of its own, as on the device.
struct Queue {
  QueueSlot* allocate(Line line) {
    require_buffers(line);
    for (int tried = 0; tried < buffers; ++tried) {
      QueueSlot& slot = slots[std::exchange(cursor, (cursor + 1) % buffers)];
      if (slot.is_allocated) continue;
      slot.is_allocated = true;
      slot.freed.wait(line);
      return &slot;
    }
    fail("never ends", Message("AllocTensor waits for ever, since all %d of the queue's buffers are in use; call FreeTensor first, "
                               "or give InitBuffer more", buffers), line, slots->address);
  }

  void enqueue(QueueSlot* slot, HardEvent direction, Line line) {
    require_buffers(line);
    if (!slot) fail("queue misuse", "EnQue takes only a tensor from AllocTensor", line, slots->address);
    if (waiting == (depth ? depth : kMostBuffers))
      fail("queue misuse", Message("EnQue finds the queue full, at its depth of %d; call DeQue first, or raise the depth", depth), line, slot->address);
    slot->filled = raise_flag(direction, line);
    order[waiting++] = slot;
  }

  QueueSlot* dequeue(Line line) {
    require_buffers(line);
    if (!waiting) fail("never ends", "DeQue waits for ever, since the queue is empty; an EnQue is likely missing", line, slots->address);
    QueueSlot* slot = order[0];
    std::copy(order + 1, order + waiting--, order);
    slot->filled.wait(line);
    return slot;
  }

  void free(QueueSlot* slot, Line line) {
    require_buffers(line);
    // The device frees the tensor's own buffer, so a queue that sets the same flag does no harm.
    const bool is_harmless = slot && slot->filled.event == event;
    if (slot < slots || slot >= slots + buffers)
      (is_harmless ? warn : fail)("queue misuse", "FreeTensor is given a tensor that is not this queue's", line, slots->address);
    if (!slot->is_allocated) fail("queue misuse", "FreeTensor is given a tensor that is already free", line, slot->address);
    slot->is_allocated = false;
    slot->freed = raise_flag(reversed(event), line);
  }

  void require_buffers(Line line) const {
    if (!buffers) fail("queue misuse", "the queue or TBuf has had no InitBuffer", line);
    require_pipe(line).require_fit();
  }

  HardEvent event;
  int depth;
  bool is_simulated;
  QueueSlot* slots = nullptr;
  int buffers = 0, cursor = 0, waiting = 0;
  QueueSlot* order[kMostBuffers];
};

}  // namespace vt

namespace AscendC {

class TPipe : public vt::PipeState {
 public:
  TPipe(VT_LINE) : made_on_(line) { Init(line); }
  TPipe(const TPipe&) = delete;
  ~TPipe() {
    if (!is_destroyed_) Destroy(made_on_);
  }

  void Init(VT_LINE) {
    vt::current_pipe = this;
    is_destroyed_ = false;
    Reset(line);
  }
  void Reset(VT_LINE) {
    BufferPool::Reset(line);
    events = {};
    InitSocState(line);
  }
  void Destroy(VT_LINE) {
    vt::current_pipe = this;
    wait_for_frees(line);
    PipeBarrier<PIPE_ALL>(line);
    is_destroyed_ = true;
  }

  TEventID FetchEventID(HardEvent event, VT_LINE) { return events.lowest_free(event, line); }
  template <HardEvent kEvent> TEventID FetchEventID(VT_LINE) { return FetchEventID(kEvent, line); }
  template <HardEvent kEvent> TEventID AllocEventID(VT_LINE) { return events.take(kEvent, line); }
  template <HardEvent kEvent> void ReleaseEventID(TEventID id) { events.release(kEvent, id); }

 private:
  vt::Line made_on_;
  bool is_destroyed_;
};

inline TPipe* GetTPipePtr() { return static_cast<TPipe*>(vt::current_pipe); }

template <class T, TPosition> bool PopStackBuffer(LocalTensor<T>& tensor, VT_LINE) {
  const vt::View spare = vt::spare_ub(line);
  tensor = {spare.address, spare.bytes, nullptr};
  return true;
}

template <TPosition, uint32_t kBuffers = 4> class TBufPool : public vt::BufferPool {};

template <TPosition kFrom, TPosition kTo, int32_t kDepth, auto kConfig = 0> class TQueBind {
 public:
  template <class T> LocalTensor<T> AllocTensor(VT_LINE) { return tensor_of<T>(queue.allocate(line)); }
  template <class T> void AllocTensor(LocalTensor<T>& tensor, VT_LINE) { tensor = AllocTensor<T>(line); }
  template <class T> void FreeTensor(const LocalTensor<T>& tensor, VT_LINE) { queue.free(tensor.slot, line); }

  template <class T> bool EnQue(const LocalTensor<T>& tensor, VT_LINE) { return EnQue<kFrom, kTo>(tensor, line); }
  template <TPosition kSource, TPosition kTarget, class T> bool EnQue(const LocalTensor<T>& tensor, VT_LINE) {
    queue.enqueue(tensor.slot, vt::event_between(kSource, kTarget), line);
    return true;
  }
  template <class T> LocalTensor<T> DeQue(VT_LINE) { return tensor_of<T>(queue.dequeue(line)); }
  vt::QueueSlot* DeQue(VT_LINE) { return queue.dequeue(line); }
  template <class T> void DeQue(LocalTensor<T>& tensor, VT_LINE) { tensor = DeQue<T>(line); }
  template <TPosition, TPosition, class T> LocalTensor<T> DeQue(VT_LINE) { return DeQue<T>(line); }

  bool VacantInQue() const { return queue.waiting < kDepth; }
  bool HasTensorInQue() const { return queue.waiting; }
  int32_t GetTensorCountInQue() const { return queue.waiting; }
  bool HasIdleBuffer() const { return !std::all_of(queue.slots, queue.slots + queue.buffers, [](auto& slot) { return slot.is_allocated; }); }
  void FreeAllEvent(VT_LINE) {
    for (int i = 0; i < queue.buffers; ++i) queue.slots[i].freed.wait(line);
  }

  vt::Queue queue{vt::event_between(kFrom, kTo), kDepth, vt::is_in_vector_core(kFrom) && vt::is_in_vector_core(kTo)};

 private:
  template <class T> static LocalTensor<T> tensor_of(vt::QueueSlot* slot) { return {slot->address, slot->bytes, slot}; }
};

template <TPosition kPosition, int32_t kDepth, auto kConfig = 0>
class TQue : public TQueBind<kPosition == TPosition::VECIN ? TPosition::GM : kPosition,
                             kPosition == TPosition::VECOUT ? TPosition::GM : kPosition, kDepth, kConfig> {};

// Scratch memory. Its calls issue no flags.
template <TPosition kPosition = TPosition::LCM> class TBuf {
 public:
  template <class T> LocalTensor<T> Get(VT_LINE) {
    single.require_buffers(line);
    return {single.slots->address, single.slots->bytes, nullptr};
  }
  template <class T> LocalTensor<T> Get(uint32_t elements, VT_LINE) { return GetWithOffset<T>(elements, 0, line); }
  template <class T> LocalTensor<T> GetWithOffset(uint32_t elements, uint32_t offset_bytes, VT_LINE) {
    return {Get<T>(line).view.address + offset_bytes, elements * int64_t(sizeof(T)), nullptr};
  }
  template <class T> LocalTensor<T> AllocTensor(VT_LINE) { return Get<T>(line); }
  template <class T> LocalTensor<T> DeQue(VT_LINE) { return Get<T>(line); }
  template <class T> void EnQue(const LocalTensor<T>&) {}
  template <class T> void FreeTensor(const LocalTensor<T>&) {}

  vt::Queue single{HardEvent{}, 1, vt::is_in_vector_core(kPosition)};  // from the scalar unit to itself
};

}  // namespace AscendC

using AscendC::GetTPipePtr;
