// An op's definition, and the macros that register its functions.
#pragma once
#include "context.h"

namespace vt {

struct Functions {
  using TilingFunc = ge::graphStatus (*)(gert::TilingContext*);
  using ParseFunc = ge::graphStatus (*)(gert::TilingParseContext*);
  using ShapeFunc = ge::graphStatus (*)(gert::InferShapeContext*);
  TilingFunc tiling = nullptr;
  ParseFunc parse = nullptr;
  ShapeFunc infer_shape = nullptr;
  void* compile_info = nullptr;
  Functions& Tiling(TilingFunc function, size_t = 0) { return tiling = function, *this; }
  Functions& InferShape(ShapeFunc function) { return infer_shape = function, *this; }
  template <class Info> Functions& TilingParse(ParseFunc function) { return parse = function, compile_info = new Info(), *this; }
  template <class F> Functions& InferDataType(F) { return *this; }
  Functions& TilingInputsDataDependency(List<int>) { return *this; }
  Functions& InputsDataDependency(List<int>) { return *this; }
};
Functions& functions_of(const char* op);

// A definition may come back to a tensor or attribute by its name.
template <class Item> Item& named(List<Item>& items, const char* name) {
  for (Item& item : items)
    if (strcmp(item.name, name) == 0) return item;
  return items.add({strdup(name)});
}

}  // namespace vt

// Settings that have no bearing on one launch with dense tensors.
#define VT_IGNORED(name) template <class... A> auto& name(A...) { return *this; }
#define VT_IGNORED_LIST(name, T) auto& name(const vt::List<T>&) { return *this; }

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC, VIRTUAL };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class DependScope { ALL, TILING };

struct OpParamDef {
  const char* name;
  Option option = REQUIRED;
  vt::List<ge::DataType> types;
  bool types_are_paired = true;  // with those of the other tensors, by their place in the list
  double initial = NAN;
  OpParamDef& ParamType(Option given) { return option = given, *this; }
  OpParamDef& DataType(const vt::List<ge::DataType>& given) { return types = given, *this; }
  OpParamDef& DataTypeList(const vt::List<ge::DataType>& given) { return types_are_paired = false, DataType(given); }
  OpParamDef& InitValue(double value) { return initial = value, *this; }
  VT_IGNORED_LIST(Format, ge::Format) VT_IGNORED_LIST(FormatList, ge::Format) VT_IGNORED_LIST(UnknownShapeFormat, ge::Format)
  VT_IGNORED(AutoContiguous) VT_IGNORED(IgnoreContiguous) VT_IGNORED(ValueDepend) VT_IGNORED(Follow) VT_IGNORED(Comment)
};

// The default is `text`, or else `numbers`.
struct OpAttrDef {
  const char *name, *kind = "", *text = nullptr;
  vt::List<long double> numbers;
  bool has_default = false;
#define VT_ATTRIBUTE(Kind, Value, keep)             \
  OpAttrDef& Kind() { return kind = #Kind, *this; } \
  OpAttrDef& Kind(Value value) { return keep, has_default = true, Kind(); }
  VT_ATTRIBUTE(Float, float, numbers = {value})
  VT_ATTRIBUTE(Int, int64_t, numbers = {static_cast<long double>(value)})
  VT_ATTRIBUTE(Bool, bool, numbers = {value ? 1.0 : 0.0})
  VT_ATTRIBUTE(String, const char*, text = strdup(value))
  VT_ATTRIBUTE(ListInt, const vt::List<int64_t>&, numbers = value)
  VT_ATTRIBUTE(ListFloat, const vt::List<float>&, numbers = value)
  VT_IGNORED(AttrType) VT_IGNORED(Comment) VT_IGNORED(Version)
};

struct Tensors {
  vt::List<OpParamDef> inputs, outputs;
  OpParamDef& Input(const char* name) { return vt::named(inputs, name); }
  OpParamDef& Output(const char* name) { return vt::named(outputs, name); }
};

struct OpAICoreConfig : Tensors {
  OpAICoreConfig(const char* = nullptr) {}
  VT_IGNORED(DynamicCompileStaticFlag) VT_IGNORED(DynamicFormatFlag) VT_IGNORED(DynamicRankSupportFlag)
  VT_IGNORED(DynamicShapeSupportFlag) VT_IGNORED(NeedCheckSupportFlag) VT_IGNORED(PrecisionReduceFlag) VT_IGNORED(ExtendCfgInfo)
};

struct OpAICoreDef {
  const char* op;
  vt::List<const char*> chips;
  Tensors on_a2;  // where that chip's config has tensors of its own
  OpAICoreDef& SetTiling(vt::Functions::TilingFunc function) { return vt::functions_of(op).Tiling(function), *this; }
  OpAICoreDef& AddConfig(const char* chip, const OpAICoreConfig& config = {}) {
    if (strcmp(chip, "ascend910b") == 0) on_a2 = config;
    return chips.add(strdup(chip)), *this;
  }
  VT_IGNORED(SetCheckSupport) VT_IGNORED(SetOpSelectFormat)
};

struct OpDef : Tensors {
  OpAICoreDef core;
  vt::List<OpAttrDef> attributes;
  explicit OpDef(const char* name) : core{name} {}
  OpAttrDef& Attr(const char* name) { return vt::named(attributes, name); }
  OpAICoreDef& AICore() { return core; }
  OpDef& SetInferShape(vt::Functions::ShapeFunc function) { return vt::functions_of(core.op).InferShape(function), *this; }
  VT_IGNORED(SetInferDataType) VT_IGNORED(SetInferShapeRange) VT_IGNORED(Comment)
};
inline vt::List<OpDef*> definitions;

}  // namespace ops

#define OP_ADD(Op, ...) static auto vt_added_##Op = ::ops::definitions.add(new Op(#Op))
#define IMPL_OP_OPTILING(Op) static auto& vt_tiling_of_##Op = ::vt::functions_of(#Op)
#define IMPL_OP_INFERSHAPE(Op) static auto& vt_shapes_of_##Op = ::vt::functions_of(#Op)
#define IMPL_OP(Op) IMPL_OP_OPTILING(Op)
