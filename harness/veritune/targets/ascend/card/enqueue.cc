// Queues the timed launches. From Python, the host could be slower than a short kernel, and be what is timed.
#include <stdint.h>

// kernels.py mirrors this layout.
struct Launch {
  void (*entry)(uint32_t blocks, void* l2_control, void* stream, void** arguments);
  uint32_t blocks;
  void** arguments;
};

// Goes round the `count` launches until it has queued `total`. The next call goes on from where it left `next`.
extern "C" void vt_enqueue(const Launch* launches, int count, int* next, int total, void* stream) {
  for (int done = 0; done < total; ++done, *next = (*next + 1) % count)
    launches[*next].entry(launches[*next].blocks, nullptr, stream, launches[*next].arguments);
}
