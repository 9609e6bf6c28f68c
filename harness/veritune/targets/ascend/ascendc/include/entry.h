// How the simulator calls a kernel, and how a kernel reads its tiling.
#pragma once
#include "queues.h"

inline void vt_read_tiling(void* to, int64_t bytes, const void* tiling) { vt_read_argument(to, vt::at(tiling), bytes); }

namespace vt {

// A struct that the kernel takes by value is given as a buffer. A buffer with no memory is a null pointer.
template <class T> T argument(int number, const int64_t* addresses) {
  const void* slot = vt_scalar_argument(number);
  if constexpr (std::is_pointer_v<T>) {
    return *static_cast<void* const*>(slot) ? reinterpret_cast<T>(base + addresses[number]) : nullptr;
  } else {
    alignas(T) uint8_t bytes[sizeof(T)];
    if (vt_argument_size(number)) vt_read_argument(bytes, addresses[number], sizeof(T));
    else std::memcpy(bytes, slot, std::min(sizeof(T), sizeof(void*)));
    return *reinterpret_cast<T*>(bytes);
  }
}

template <class... Parameters, size_t... kNumbers>
void call(void (*kernel)(Parameters...), const int64_t* addresses, std::index_sequence<kNumbers...>) {
  kernel(argument<std::decay_t<Parameters>>(kNumbers, addresses)...);
}

template <class... Parameters> void run_block(bool auto_sync, void (*kernel)(Parameters...), const int64_t* addresses) {
  base = vt_use_plain_pointers(auto_sync);
  current_pipe = nullptr;
  call(kernel, addresses, std::index_sequence_for<Parameters...>());
}

}  // namespace vt

#define VT_ENTRY(auto_sync, ...) \
  extern "C" void vt_entry(const int64_t* addresses) { vt::run_block(auto_sync, __VA_ARGS__, addresses); }
