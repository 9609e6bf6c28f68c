// Queues the timed launches. From Python, the host could be slower than a short kernel, and be what is timed.
#include <stdint.h>

// kernels.py mirrors this layout.
struct Launch {
  void (*entry)(uint32_t blocks, void* l2_control, void* stream, void** arguments);
  uint32_t blocks;
  void** arguments;
};

extern "C" void vt_enqueue(const Launch* launches, int count, int times, void* stream) {
  for (int time = 0; time < times; ++time)
    for (int i = 0; i < count; ++i) launches[i].entry(launches[i].blocks, nullptr, stream, launches[i].arguments);
}
