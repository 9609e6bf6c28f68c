// The types and shapes that a project's host code works with.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <string>
#include <vector>

namespace vt {

// Takes the place of std::vector, whose templates would take a second to compile in each of a project's files.
// Its items never move, and a copy shares them. The process is short, so nothing is freed.
template <class T> class List {
 public:
  static constexpr size_t kRoom = 1024;
  constexpr List() = default;
  List(std::initializer_list<T> items) { for (const T& item : items) add(item); }
  template <class Items, class = decltype(std::declval<Items>().begin())> List(const Items& items) { for (T item : items) add(item); }
  T& add(const T& item) {
    if (size_ == kRoom) fputs("lacks: it makes a list of more than 1,024 items\n", stderr), exit(1);
    if (!items_) items_ = static_cast<T*>(malloc(kRoom * sizeof(T)));
    return *new (items_ + size_++) T(item);
  }
  size_t size() const { return size_; }
  T* begin() const { return items_; }
  T* end() const { return items_ + size_; }
  T& operator[](size_t at) const { return items_[at]; }

 private:
  T* items_ = nullptr;
  size_t size_ = 0;
};

}  // namespace vt

namespace ge {

using graphStatus = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF, GRAPH_PARAM_INVALID = 50331649;
constexpr int64_t UNKNOWN_DIM = -1, UNKNOWN_DIM_NUM = -2;

// The numbers are CANN's, since tiling keys are often made of them.
enum DataType {
  DT_FLOAT = 0, DT_FLOAT16 = 1, DT_INT8 = 2, DT_INT32 = 3, DT_UINT8 = 4, DT_INT16 = 6, DT_UINT16 = 7, DT_UINT32 = 8,
  DT_INT64 = 9, DT_UINT64 = 10, DT_DOUBLE = 11, DT_BOOL = 12, DT_COMPLEX64 = 16, DT_BF16 = 27, DT_UNDEFINED = 28,
  DT_INT4 = 29, DT_HIFLOAT8 = 34, DT_FLOAT8_E5M2 = 35, DT_FLOAT8_E4M3FN = 36, DT_MAX = 42,
};
enum Format { FORMAT_NCHW = 0, FORMAT_NHWC = 1, FORMAT_ND = 2, FORMAT_NC1HWC0 = 3, FORMAT_FRACTAL_NZ = 29 };

inline int GetSizeByDataType(DataType type) {
  switch (type) {
    case DT_INT8: case DT_UINT8: case DT_BOOL: return 1;
    case DT_FLOAT16: case DT_BF16: case DT_INT16: case DT_UINT16: return 2;
    case DT_FLOAT: case DT_INT32: case DT_UINT32: return 4;
    default: return 8;
  }
}

struct TypeUtils {
  static bool GetDataTypeLength(DataType type, uint32_t& length) { return (length = GetSizeByDataType(type)); }
  static std::string DataTypeToSerialString(DataType type);
  static std::string FormatToSerialString(Format format);
};

}  // namespace ge

namespace gert {

class Shape {
 public:
  static constexpr size_t kMaxDimNum = 25;
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) { for (int64_t dim : dims) AppendDim(dim); }
  size_t GetDimNum() const { return rank_; }
  void SetDimNum(size_t rank) { rank_ = rank; }
  int64_t GetDim(size_t axis) const { return axis < kMaxDimNum ? dims_[axis] : INT64_MIN; }
  void SetDim(size_t axis, int64_t dim) { if (axis < kMaxDimNum) dims_[axis] = dim; }
  Shape& AppendDim(int64_t dim) { return SetDim(rank_++, dim), *this; }
  bool IsScalar() const { return rank_ == 0; }
  void SetScalar() { rank_ = 0; }
  int64_t GetShapeSize() const {
    int64_t size = 1;
    for (size_t axis = 0; axis < rank_; ++axis) size *= dims_[axis];
    return size;
  }
  const int64_t& operator[](size_t axis) const { return dims_[axis]; }
  int64_t& operator[](size_t axis) { return dims_[axis]; }
  bool operator==(const Shape& other) const { return rank_ == other.rank_ && !memcmp(dims_, other.dims_, rank_ * sizeof *dims_); }
  bool operator!=(const Shape& other) const { return !(*this == other); }

 private:
  size_t rank_ = 0;
  int64_t dims_[kMaxDimNum] = {};
};

// Every tensor is dense, so its shape in storage is its original one.
struct StorageShape {
  Shape shape;
  const Shape& GetOriginShape() const { return shape; }
  const Shape& GetStorageShape() const { return shape; }
};

struct Tensor : StorageShape {
  bool is_present = false;
  ge::DataType type = ge::DT_UNDEFINED;
  ge::DataType GetDataType() const { return type; }
  const StorageShape& GetShape() const { return *this; }
  int64_t GetShapeSize() const { return shape.GetShapeSize(); }
  size_t GetSize() const { return GetShapeSize() * ge::GetSizeByDataType(type); }
  ge::Format GetStorageFormat() const { return ge::FORMAT_ND; }
  ge::Format GetOriginFormat() const { return ge::FORMAT_ND; }
  const Tensor& GetFormat() const { return *this; }
  template <class T> const T* GetData() const {
    fputs("lacks: its tiling reads a tensor's values, and Veritune gives it only shapes and types\n", stderr);
    exit(1);
  }
};
using CompileTimeTensorDesc = Tensor;

}  // namespace gert

namespace ge {
struct Shape {
  vt::List<int64_t> dims;
  explicit Shape(const vt::List<int64_t>& given = {}) : dims(given) {}
};
}  // namespace ge
