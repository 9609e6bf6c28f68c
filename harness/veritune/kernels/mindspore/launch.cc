// Launches a CCE kernel on MindSpore's current stream, through its CustomOpBuilder. UNTRIED on a card.
#include <cstdint>
#include <memory>
#include <vector>

#include "ms_extension/api.h"

namespace {

// The `NAME_do` function at the end of each CCE file.
using Entry = void (*)(uint32_t block_dim, void* l2_control, void* stream, void** arguments);

class Launch : public ms::pynative::PyboostRunner {
 public:
  Launch(Entry entry, uint32_t block_dim, std::vector<int64_t> byte_offsets)
      : PyboostRunner("CceKernel"), entry_(entry), block_dim_(block_dim), byte_offsets_(std::move(byte_offsets)) {}

  void LaunchKernel() override {
    std::vector<void*> arguments;
    for (size_t at = 0; at < inputs().size(); ++at)
      arguments.push_back(static_cast<char*>(inputs()[at].GetDataPtr()) + byte_offsets_[at]);
    entry_(block_dim_, nullptr, stream(), arguments.data());
  }

 private:
  Entry entry_;
  uint32_t block_dim_;
  std::vector<int64_t> byte_offsets_;
};

// The caller has allocated the outputs, so to MindSpore every tensor is an input.
void run(uintptr_t entry, uint32_t block_dim, std::vector<ms::Tensor> tensors, std::vector<int64_t> byte_offsets) {
  std::make_shared<Launch>(reinterpret_cast<Entry>(entry), block_dim, std::move(byte_offsets))->Run(tensors, {});
}

auto launch(uintptr_t entry, uint32_t block_dim, std::vector<ms::Tensor> tensors, std::vector<int64_t> byte_offsets) {
  return ms::pynative::PyboostRunner::Call<0>(run, entry, block_dim, tensors, byte_offsets);
}

}  // namespace

PYBIND11_MODULE(MS_EXTENSION_NAME, module) { module.def("launch", &launch); }
