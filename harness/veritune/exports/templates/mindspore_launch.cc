// Launches a CCE kernel on MindSpore's current stream, through its CustomOpBuilder. UNTRIED on a card.
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ms_extension/api.h"

namespace {

// The `NAME_do` function at the end of each CCE file.
using Entry = void (*)(uint32_t block_dim, void* l2_control, void* stream, void** arguments);
// aclrtGetLastError, which also clears the error. Level 0 is this thread.
using LastError = int (*)(int level);

struct Launch : ms::pynative::PyboostRunner {
  Launch() : PyboostRunner("CceKernel") {}

  void LaunchKernel() override {
    std::vector<void*> arguments;
    for (size_t at = 0; at < inputs().size(); ++at)
      arguments.push_back(static_cast<char*>(inputs()[at].GetDataPtr()) + byte_offsets[at]);
    last_error(0);
    entry(block_dim, nullptr, stream(), arguments.data());
    if (const int error = last_error(0))
      throw std::runtime_error("the runtime refused a launch, with ACL error " + std::to_string(error));
  }

  Entry entry;
  LastError last_error;
  uint32_t block_dim;
  std::vector<int64_t> byte_offsets;
};

// The caller has allocated the outputs, so to MindSpore every tensor is an input.
void run(uintptr_t entry, uintptr_t last_error, uint32_t block_dim, std::vector<ms::Tensor> tensors,
         std::vector<int64_t> byte_offsets) {
  const auto launch = std::make_shared<Launch>();
  launch->entry = reinterpret_cast<Entry>(entry);
  launch->last_error = reinterpret_cast<LastError>(last_error);
  launch->block_dim = block_dim;
  launch->byte_offsets = std::move(byte_offsets);
  launch->Run(tensors, {});
}

auto launch(uintptr_t entry, uintptr_t last_error, uint32_t block_dim, std::vector<ms::Tensor> tensors,
            std::vector<int64_t> byte_offsets) {
  return ms::pynative::PyboostRunner::Call<0>(run, entry, last_error, block_dim, tensors, byte_offsets);
}

}  // namespace

PYBIND11_MODULE(MS_EXTENSION_NAME, module) { module.def("launch", &launch); }
