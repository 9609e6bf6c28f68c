// What a TilingFunc is given: its tensors, attributes and platform, and the places for its results.
#pragma once
#include "types.h"

enum class NpuArch { DAV_1001 = 1001, DAV_2002 = 2002, DAV_2201 = 2201, DAV_3002 = 3002, DAV_3003 = 3003, DAV_3510 = 3510, DAV_5102 = 5102 };

namespace fe {
enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM };
struct PlatFormInfos {
  uint32_t cores;
  uint64_t ub_bytes, l2_bytes;
  uint32_t GetCoreNum() const { return cores; }
  void GetLocalMemSize(LocalMemType type, uint64_t& size) const {
    size = type == LocalMemType::UB ? ub_bytes : type == LocalMemType::L2 ? l2_bytes : 0;
  }
};
inline PlatFormInfos the_platform;
}  // namespace fe

namespace platform_ascendc {
using CoreMemType = fe::LocalMemType;
enum class SocVersion { ASCEND910, ASCEND910B, ASCEND310P, ASCEND310B, ASCEND950, ASCEND910_93, ASCEND910_95, RESERVED_VERSION };

struct PlatformAscendC {
  explicit PlatformAscendC(const fe::PlatFormInfos*) {}
  uint32_t GetCoreNum() const { return fe::the_platform.cores; }
  uint32_t GetCoreNumAiv() const { return GetCoreNum(); }
  uint32_t GetCoreNumAic() const { return GetCoreNum() / 2; }
  void GetCoreMemSize(CoreMemType type, uint64_t& size) const { fe::the_platform.GetLocalMemSize(type, size); }
  SocVersion GetSocVersion() const { return SocVersion::ASCEND910B; }  // the A3 says so too
  NpuArch GetCurNpuArch() const { return NpuArch::DAV_2201; }
  uint32_t GetLibApiWorkSpaceSize() const { return 16 << 20; }
};

struct PlatformAscendCManager {
  static PlatformAscendC* GetInstance(const char* = nullptr) { return new PlatformAscendC(nullptr); }
};
}  // namespace platform_ascendc

namespace gert {

// A list attribute: its length, and then its items.
template <class T> struct TypedContinuousVector {
  size_t size;
  size_t GetSize() const { return size; }
  const T* GetData() const { return reinterpret_cast<const T*>(this + 1); }
};
using ContinuousVector = TypedContinuousVector<void>;

struct RuntimeAttrs {
  vt::List<const void*> values;  // the bytes of each
  size_t GetAttrNum() const { return values.size(); }
  template <class T> const T* GetAttrPointer(size_t at) const {
    return at < values.size() ? static_cast<const T*>(values[at]) : nullptr;
  }
  const float* GetFloat(size_t at) const { return GetAttrPointer<float>(at); }
  const int64_t* GetInt(size_t at) const { return GetAttrPointer<int64_t>(at); }
  const bool* GetBool(size_t at) const { return GetAttrPointer<bool>(at); }
  const char* GetStr(size_t at) const { return GetAttrPointer<char>(at); }
  auto GetListInt(size_t at) const { return GetAttrPointer<TypedContinuousVector<int64_t>>(at); }
  auto GetListFloat(size_t at) const { return GetAttrPointer<TypedContinuousVector<float>>(at); }
};

struct TilingData {
  alignas(8) uint8_t bytes[1 << 16] = {};
  size_t size = 0;
  void* GetData() { return bytes; }
  size_t GetCapacity() const { return sizeof bytes; }
  size_t GetDataSize() const { return size; }
  void SetDataSize(size_t given) { size = given; }
};

struct Context {
  const char* name;
  vt::List<Tensor> inputs, outputs;
  RuntimeAttrs attributes;
  const char* GetNodeName() const { return name; }
  const char* GetNodeType() const { return name; }
  size_t GetComputeNodeInputNum() const { return inputs.size(); }
  size_t GetComputeNodeOutputNum() const { return outputs.size(); }
  const RuntimeAttrs* GetAttrs() const { return &attributes; }
  const Tensor* GetInputTensor(size_t at) const { return at < inputs.size() && inputs[at].is_present ? &inputs[at] : nullptr; }
  const Tensor* GetRequiredInputTensor(size_t at) const { return GetInputTensor(at); }
  const Tensor* GetOptionalInputTensor(size_t at) const { return GetInputTensor(at); }
  const Tensor* GetInputDesc(size_t at) const { return GetInputTensor(at); }
  const Tensor* GetRequiredInputDesc(size_t at) const { return GetInputTensor(at); }
  const Tensor* GetOptionalInputDesc(size_t at) const { return GetInputTensor(at); }
  const Tensor* GetOutputDesc(size_t at) const { return at < outputs.size() ? &outputs[at] : nullptr; }
};

struct InferShapeContext : Context {
  const Shape* GetInputShape(size_t at) const { return GetInputTensor(at) ? &inputs[at].shape : nullptr; }
  const Shape* GetRequiredInputShape(size_t at) const { return GetInputShape(at); }
  const Shape* GetOptionalInputShape(size_t at) const { return GetInputShape(at); }
  Shape* GetOutputShape(size_t at) { return at < outputs.size() ? &outputs[at].shape : nullptr; }
};

// The op gives every type, so nothing calls these.
struct InferDataTypeContext : Context {
  ge::DataType GetInputDataType(size_t at) const;
  ge::DataType GetOptionalInputDataType(size_t at) const;
  ge::DataType GetOutputDataType(size_t at) const;
  ge::graphStatus SetOutputDataType(size_t at, ge::DataType type);
};

struct TilingContext : Context {
  TilingData tiling;
  uint64_t key = 0;
  uint32_t blocks = 0;
  size_t workspaces[16] = {};
  void* compile_info = nullptr;
  const StorageShape* GetInputShape(size_t at) const { return GetInputTensor(at); }
  const StorageShape* GetRequiredInputShape(size_t at) const { return GetInputTensor(at); }
  const StorageShape* GetOptionalInputShape(size_t at) const { return GetInputTensor(at); }
  const StorageShape* GetOutputShape(size_t at) const { return GetOutputDesc(at); }
  fe::PlatFormInfos* GetPlatformInfo() const { return &fe::the_platform; }
  template <class T = void> const T* GetCompileInfo() const { return static_cast<T*>(compile_info); }
  template <class T> T* GetCompiledInfo() const { return static_cast<T*>(compile_info); }
  TilingData* GetRawTilingData() { return &tiling; }
  template <class T> T* GetTilingData() { return tiling.size = sizeof(T), static_cast<T*>(tiling.GetData()); }
  size_t* GetWorkspaceSizes(size_t) { return workspaces; }
  ge::graphStatus SetTilingKey(uint64_t given) { return key = given, ge::GRAPH_SUCCESS; }
  uint64_t GetTilingKey() const { return key; }
  ge::graphStatus SetBlockDim(uint32_t given) { return blocks = given, ge::GRAPH_SUCCESS; }
  uint32_t GetBlockDim() const { return blocks; }
  ge::graphStatus SetScheduleMode(uint32_t) { return ge::GRAPH_SUCCESS; }
  ge::graphStatus SetNeedAtomic(bool) { return ge::GRAPH_SUCCESS; }
};
struct TilingParseContext : TilingContext {};

}  // namespace gert
