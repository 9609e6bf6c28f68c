// Real memory for a kernel with plain pointers: every simulated address lies at the same distance from one base.
// The compiler's address sanitizer reports each of its loads and stores, and those in this range are the scalar unit's.
#pragma once
#include <sys/mman.h>

#include "machine.h"

namespace vt {

class AddressSpace {
 public:
  // UB and the arguments move here, until this ends. Pages that are never touched take no memory.
  explicit AddressSpace(Machine& m) : m(m), size_((m.launch.buffer_count + 2) * kSlot) {
    reserved_ = mmap(nullptr, size_ + kSlot, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved_ == MAP_FAILED) stop("not simulated", {}, "the host refuses the address space for it; raise ulimit -v");
    base = reinterpret_cast<uint8_t*>((uintptr_t(reserved_) + kSlot - 1) / kSlot * kSlot);
    std::copy_n(m.ub, m.ub_bytes, open(0, m.ub_bytes));
    m.ub = base;
    for (int i = 0; i < m.launch.buffer_count; ++i) {
      m.global.buffers[i].data = open(m.addresses[i], m.launch.buffers[i].size);
      copy_held(i, m.launch.buffers[i].data, m.global.buffers[i].data);
    }
  }

  ~AddressSpace() {
    for (int i = 0; i < m.launch.buffer_count; ++i)
      if (m.launch.buffers[i].is_output) copy_held(i, m.global.buffers[i].data, m.launch.buffers[i].data);
    munmap(reserved_, size_ + kSlot);
  }

  // A wide access, as the copy of a struct, counts as several. Its line is that of the kernel's latest call or loop.
  void access(uintptr_t pointer, int64_t size, bool write) const {
    if (pointer < uintptr_t(m.ub_bytes)) stop("out of range", {m.latest_line}, "a scalar access through a null pointer");
    const int64_t address = pointer - uintptr_t(base);
    if (uint64_t(address) >= uint64_t(size_)) return;
    const int step = 1 << __builtin_ctzll(size | (size > 8 ? address : 0) | 8);
    for (int64_t at = address; at < address + size; at += step) vt_scalar(at >= kSlot / 2, at, step, write, m.latest_line);
  }

  uint8_t* base;

 private:
  static constexpr int64_t kSlot = int64_t(1) << kArgumentShift;

  uint8_t* open(int64_t address, int64_t size) {
    mprotect(base + address, size + kBlockBytes, PROT_READ | PROT_WRITE);
    return base + address;
  }

  void copy_held(int argument, const uint8_t* from, uint8_t* to) const {
    m.global.samples.each_held(argument, 0, m.launch.buffers[argument].size, [&](int64_t at, int64_t size) { std::copy_n(from + at, size, to + at); });
  }

  Machine& m;
  int64_t size_;
  void* reserved_;
};

inline void sanitize(uintptr_t pointer, int64_t size, bool write) {
  if (machine && machine->space) machine->space->access(pointer, size, write);
}

}  // namespace vt

#define VT_SANITIZER_HOOKS(name, size, ...) \
  extern "C" void __asan_load##name##_noabort(uintptr_t at, ##__VA_ARGS__) { vt::sanitize(at, size, false); } \
  extern "C" void __asan_store##name##_noabort(uintptr_t at, ##__VA_ARGS__) { vt::sanitize(at, size, true); }
VT_SANITIZER_HOOKS(1, 1) VT_SANITIZER_HOOKS(2, 2) VT_SANITIZER_HOOKS(4, 4) VT_SANITIZER_HOOKS(8, 8) VT_SANITIZER_HOOKS(16, 16)
VT_SANITIZER_HOOKS(N, size, size_t size)
extern "C" void __asan_handle_no_return() {}
