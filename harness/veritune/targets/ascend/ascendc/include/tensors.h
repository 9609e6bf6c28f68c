// LocalTensor and GlobalTensor: typed views of UB and of global memory.
#pragma once
#include "options.h"

// For a function that reaches simulated memory with the runtime's knowledge, so the compiler must not report it again.
#define VT_UNWATCHED __attribute__((no_sanitize_address))

namespace vt {

struct QueueSlot;

template <class T> constexpr Type type_of() {
  if constexpr (std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t> || std::is_same_v<T, float>) return TypeOf<T>::id;
  else if constexpr (sizeof(T) == 1) return std::is_signed_v<T> ? Type::int8 : Type::uint8;
  else if constexpr (sizeof(T) == 2) return std::is_signed_v<T> ? Type::int16 : Type::uint16;
  else if constexpr (sizeof(T) == 4) return std::is_signed_v<T> ? Type::int32 : Type::uint32;
  else return Type::int64;
}

// A LocalTensor whose type is data, so that the library's work is compiled once. `bytes` is what its buffer has left.
struct View {
  int64_t address = 0, bytes = 0;
  Type type = Type::uint8;
  int size = 1;

  View operator[](int64_t element) const { return {address + element * size, bytes - element * size, type, size}; }
  template <class T> View as() const { return {address, bytes, type_of<T>(), sizeof(T)}; }
  View as_bits() const { return size == 2 ? as<uint16_t>() : size == 4 ? as<uint32_t>() : *this; }
  int64_t lanes() const { return kRepeat / size; }

  void expect_room(int64_t needed, Line line) const {
    if (needed > bytes && bytes > 0)
      warn("tensor overrun", Message("the call covers %ld bytes, and the tensor has %ld", needed, bytes), line, address);
  }
};

template <class T> VT_UNWATCHED T load_scalar(bool global, int64_t address, Line line) {
  static_assert(sizeof(T) <= 8);
  return *static_cast<T*>(vt_scalar(global, address, sizeof(T), false, int(line)));
}

template <class T> VT_UNWATCHED void store_scalar(bool global, int64_t address, T value, Line line) {
  static_assert(sizeof(T) <= 8);
  *static_cast<T*>(vt_scalar(global, address, sizeof(T), true, int(line))) = value;
}

}  // namespace vt

namespace AscendC {

template <class T> class LocalTensor {
 public:
  using PrimType = T;
  LocalTensor() = default;
  LocalTensor(TPosition, uint32_t address, uint32_t elements) : LocalTensor(address, elements * sizeof(T), nullptr) {}
  LocalTensor(int64_t address, int64_t bytes, vt::QueueSlot* slot) : view{address, bytes, vt::type_of<T>(), sizeof(T)}, slot(slot) {}
  operator const vt::View&() const { return view; }

  LocalTensor operator[](uint32_t offset) const { return {view[offset].address, view[offset].bytes, slot}; }
  template <class U> LocalTensor<U> ReinterpretCast() const { return {view.address, view.bytes, slot}; }

  T GetValue(uint32_t index, VT_LINE) const { return vt::load_scalar<T>(false, view.address + index * sizeof(T), line); }
  template <class U> void SetValue(uint32_t index, U value, VT_LINE) const { vt::store_scalar(false, view.address + index * sizeof(T), T(value), line); }
  T& operator()(uint32_t index) const { return *reinterpret_cast<T*>(GetPhyAddr(index)); }
  uint64_t GetPhyAddr(uint32_t offset = 0) const { return uint64_t(vt::base) + view.address + offset * sizeof(T); }

  uint32_t GetSize() const { return view.bytes / sizeof(T); }
  uint32_t GetLength() const { return view.bytes; }
  void SetSize(uint32_t elements) { view.bytes = elements * sizeof(T); }
  void SetBufferLen(uint32_t bytes) { view.bytes = bytes; }
  void SetShapeInfo(const ShapeInfo& shape) { shape_ = shape; }
  ShapeInfo GetShapeInfo() const { return shape_; }

  vt::View view{0, 0, vt::type_of<T>(), sizeof(T)};
  vt::QueueSlot* slot = nullptr;  // of the queue that it came from

 private:
  ShapeInfo shape_;
};

template <class T> class GlobalTensor {
 public:
  using PrimType = T;
  GlobalTensor() = default;
  void SetGlobalBuffer(T* buffer, uint64_t elements = 0) { data_ = buffer, elements_ = elements; }
  GlobalTensor operator[](uint64_t offset) const { return {data_ + offset, elements_ > offset ? elements_ - offset : 0}; }
  template <class U> GlobalTensor<U> ReinterpretCast() const { return {reinterpret_cast<U*>(data_), elements_ * sizeof(T) / sizeof(U)}; }

  T GetValue(uint64_t offset, VT_LINE) const { return vt::load_scalar<T>(true, vt::at(data_ + offset), line); }
  void SetValue(uint64_t offset, T value, VT_LINE) const { vt::store_scalar(true, vt::at(data_ + offset), value, line); }
  T& operator()(uint64_t offset) const { return data_[offset]; }
  T* GetPhyAddr(uint64_t offset = 0) const { return data_ + offset; }
  uint64_t GetSize() const { return elements_; }
  template <CacheRwMode = CacheRwMode::RW> void SetL2CacheHint(CacheMode) {}

 private:
  template <class> friend class GlobalTensor;
  GlobalTensor(T* data, uint64_t elements) : data_(data), elements_(elements) {}
  T* data_ = nullptr;
  uint64_t elements_ = 0;
};

// For kernels that lay UB out themselves, with no TPipe.
template <Hardware = Hardware::UB> class LocalMemAllocator {
 public:
  template <class T> LocalTensor<T> Alloc(uint32_t elements, VT_LINE) {
    const int64_t bytes = vt::round_up(elements * sizeof(T), vt::kBlock);
    vt_allocation({top_, bytes, 1, PIPE_S, PIPE_S, int(line)});
    return {std::exchange(top_, top_ + bytes), bytes, nullptr};
  }
  template <class T, uint32_t kElements> LocalTensor<T> Alloc(VT_LINE) { return Alloc<T>(kElements, line); }
  template <TPosition, class T> LocalTensor<T> Alloc(uint32_t elements, VT_LINE) { return Alloc<T>(elements, line); }
  template <TPosition, class T, uint32_t kElements> LocalTensor<T> Alloc(VT_LINE) { return Alloc<T>(kElements, line); }
  uint32_t GetCurAddr() const { return top_; }

 private:
  int64_t top_ = 0;
};

}  // namespace AscendC
