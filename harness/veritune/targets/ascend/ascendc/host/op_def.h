// An op's definition, and the macros that register its functions.
#pragma once
#include <deque>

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
  Functions& TilingInputsDataDependency(std::initializer_list<int>) { return *this; }
  Functions& InputsDataDependency(std::initializer_list<int>) { return *this; }
};
inline std::map<std::string, Functions> functions;  // by the op's name

}  // namespace vt

// Settings that have no bearing on one launch with dense tensors.
#define VT_IGNORED(name) template <class... A> auto& name(A...) { return *this; }
#define VT_IGNORED_LIST(name, T) auto& name(const std::vector<T>&) { return *this; }

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC, VIRTUAL };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class DependScope { ALL, TILING };

struct OpParamDef {
  std::string name;
  Option option = REQUIRED;
  std::vector<ge::DataType> types;
  bool types_are_paired = true;  // with those of the other tensors, by their place in the list
  bool has_initial = false;
  double initial = 0;
  OpParamDef& ParamType(Option given) { return option = given, *this; }
  OpParamDef& DataType(const std::vector<ge::DataType>& given) { return types = given, *this; }
  OpParamDef& DataTypeList(const std::vector<ge::DataType>& given) { return types_are_paired = false, DataType(given); }
  OpParamDef& InitValue(double value) { return has_initial = true, initial = value, *this; }
  VT_IGNORED_LIST(Format, ge::Format) VT_IGNORED_LIST(FormatList, ge::Format) VT_IGNORED_LIST(UnknownShapeFormat, ge::Format)
  VT_IGNORED(AutoContiguous) VT_IGNORED(IgnoreContiguous) VT_IGNORED(ValueDepend) VT_IGNORED(Follow) VT_IGNORED(Comment)
};

struct OpAttrDef {
  std::string name, kind, value;  // the default, as text
  bool has_value = false;
  template <class T> OpAttrDef& set(const char* given_kind, const std::vector<T>& items) {
    std::ostringstream text;
    text.precision(17);
    for (size_t at = 0; at < items.size(); ++at) text << (at ? " " : "") << items[at];
    return kind = given_kind, value = text.str(), has_value = true, *this;
  }
#define VT_ATTRIBUTE(Kind, T, ...)                      \
  OpAttrDef& Kind() { return kind = #Kind, *this; }     \
  OpAttrDef& Kind(__VA_ARGS__ given) { return set<T>(#Kind, {given}); }
  VT_ATTRIBUTE(Float, float, float) VT_ATTRIBUTE(Int, int64_t, int64_t) VT_ATTRIBUTE(Bool, bool, bool)
  VT_ATTRIBUTE(String, std::string, const char*)
  VT_ATTRIBUTE(ListInt, int64_t, std::vector<int64_t>) VT_ATTRIBUTE(ListFloat, float, std::vector<float>)
  VT_IGNORED(AttrType) VT_IGNORED(Comment) VT_IGNORED(Version)
};

// A definition may come back to a tensor or attribute by its name.
template <class Item> Item& named(std::deque<Item>& items, const char* name) {
  for (Item& item : items)
    if (item.name == name) return item;
  return items.emplace_back(Item{name});
}

struct Tensors {
  std::deque<OpParamDef> inputs, outputs;
  OpParamDef& Input(const char* name) { return named(inputs, name); }
  OpParamDef& Output(const char* name) { return named(outputs, name); }
};

struct OpAICoreConfig : Tensors {
  OpAICoreConfig(const char* = nullptr) {}
  VT_IGNORED(DynamicCompileStaticFlag) VT_IGNORED(DynamicFormatFlag) VT_IGNORED(DynamicRankSupportFlag)
  VT_IGNORED(DynamicShapeSupportFlag) VT_IGNORED(NeedCheckSupportFlag) VT_IGNORED(PrecisionReduceFlag) VT_IGNORED(ExtendCfgInfo)
};

struct OpAICoreDef {
  std::string op;
  std::map<std::string, OpAICoreConfig> configs;  // by chip
  OpAICoreDef& SetTiling(vt::Functions::TilingFunc function) { return vt::functions[op].Tiling(function), *this; }
  OpAICoreDef& AddConfig(const char* chip, const OpAICoreConfig& config = {}) { return configs[chip] = config, *this; }
  VT_IGNORED(SetCheckSupport) VT_IGNORED(SetOpSelectFormat)
};

struct OpDef : Tensors {
  OpAICoreDef core;
  std::deque<OpAttrDef> attributes;
  explicit OpDef(const char* name) : core{name} {}
  OpAttrDef& Attr(const char* name) { return named(attributes, name); }
  OpAICoreDef& AICore() { return core; }
  OpDef& SetInferShape(vt::Functions::ShapeFunc function) { return vt::functions[core.op].InferShape(function), *this; }
  VT_IGNORED(SetInferDataType) VT_IGNORED(SetInferShapeRange) VT_IGNORED(Comment)
};
inline std::map<std::string, OpDef*> definitions;

}  // namespace ops

#define OP_ADD(Op, ...) static auto vt_added_##Op = ::ops::definitions[#Op] = new Op(#Op)
#define IMPL_OP_OPTILING(Op) static auto& vt_tiling_of_##Op = ::vt::functions[#Op]
#define IMPL_OP_INFERSHAPE(Op) static auto& vt_shapes_of_##Op = ::vt::functions[#Op]
#define IMPL_OP(Op) IMPL_OP_OPTILING(Op)
