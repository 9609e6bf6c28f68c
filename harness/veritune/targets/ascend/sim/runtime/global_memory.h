// A kernel's arguments: their bounds, and which block wrote each byte.
#pragma once
#include <algorithm>
#include <cstring>

#include "report.h"

namespace vt {

struct Buffer {
  uint8_t* data;
  int64_t size, is_output;
};

class GlobalMemory {
 public:
  GlobalMemory(const Buffer* buffers, int count, Faults& faults)
      : buffers_(buffers, buffers + count), writers_(count), faults_(faults) {
    for (int i = 0; i < count; ++i)
      if (buffers[i].is_output) writers_[i].assign(buffers[i].size, kNobody);
  }

  static int64_t address_of(int argument) { return int64_t(argument + 1) << kArgumentShift; }

  // Correct kernels move whole blocks, so they may touch less than one block past a buffer's end.
  void read(int64_t address, uint8_t* to, int64_t size, int line) {
    const auto [argument, offset] = locate(address, size, line);
    const int64_t inside = std::min(size, buffers_[argument].size - offset);
    std::memcpy(to, buffers_[argument].data + offset, inside);
    std::memset(to + inside, 0xFF, size - inside);
  }

  void write(int64_t address, const uint8_t* from, int64_t size, int line) {
    const auto [argument, offset] = locate(address, size, line);
    const Buffer& buffer = buffers_[argument];
    if (!buffer.is_output) throw Fault{"input changed", "the kernel writes to an input", line, address};
    const int64_t inside = std::min(size, buffer.size - offset);
    for (int64_t i = 0; i < inside; ++i) {
      int32_t& writer = writers_[argument][offset + i];
      if (writer != kNobody && writer != faults_.block && buffer.data[offset + i] != from[i] && faults_.is_new("race", line, 0))
        faults_.add({"race", text("blocks ", writer, " and ", faults_.block, " write different values"), line, address + i});
      // Blocks run in order, so keeping the first writer makes any later change by another block a race.
      if (writer == kNobody) writer = faults_.block;
    }
    std::memcpy(buffer.data + offset, from, inside);
  }

  void report_unwritten() {
    for (size_t argument = 0; argument < writers_.size(); ++argument) {
      const auto& writers = writers_[argument];
      if (const int64_t count = std::count(writers.begin(), writers.end(), kNobody)) {
        const int64_t first = std::find(writers.begin(), writers.end(), kNobody) - writers.begin();
        faults_.add({"unwritten output", text(count, " bytes are never written"), 0, address_of(argument) + first});
      }
    }
  }

 private:
  static constexpr int32_t kNobody = -1;

  std::pair<int, int64_t> locate(int64_t address, int64_t size, int line) const {
    const int argument = ((address + (int64_t(1) << (kArgumentShift - 1))) >> kArgumentShift) - 1;
    if (argument < 0 || argument >= int(buffers_.size()))
      throw Fault{"out of range", "a global address outside every argument", line};
    const int64_t offset = address - address_of(argument), limit = buffers_[argument].size;
    if (offset < 0 || offset > limit || offset + size > limit + kBlockBytes)
      throw Fault{"out of range", text(size, " bytes at offset ", offset, " of ", limit), line, address_of(argument)};
    return {argument, offset};
  }

  std::vector<Buffer> buffers_;
  std::vector<std::vector<int32_t>> writers_;
  Faults& faults_;
};

}  // namespace vt
