// Which bytes of a core's UB have been written, for Huawei's rule that no instruction reads any other.
#pragma once
#include <algorithm>

#include "report.h"

namespace vt {

class WrittenBytes {
 public:
  explicit WrittenBytes(int64_t blocks) : blocks_(blocks) {}

  void clear() { std::fill(blocks_.begin(), blocks_.end(), Bytes{}); }
  void next_instruction() { ++instruction_; }

  // Records an access to the `bytes`, a bit each, of one block. Returns those that it reads and nothing wrote.
  uint32_t touch(bool write, int64_t block, uint32_t bytes) {
    Bytes& known = blocks_[block];
    const uint32_t earlier = known.writer == instruction_ ? known.before_writer : known.written;
    if (!write) return bytes & ~earlier;
    known = {known.written | bytes, earlier, instruction_};
    return 0;
  }

 private:
  // An instruction records its writes before its reads, which must not see them.
  struct Bytes {
    uint32_t written, before_writer, writer;
  };

  std::vector<Bytes> blocks_;
  uint32_t instruction_ = 0;
};

}  // namespace vt
