// Loads a project's host code, and answers one question about it in JSON. host.py asks, in a process of its own.
#include <dlfcn.h>

#include <fstream>
#include <iomanip>

#include "host.h"

namespace {

// Writes `[first, second...]`, where `write` writes one item.
template <class Items, class Write> void write_list(std::ostream& out, const Items& items, Write write) {
  out << "[";
  const char* comma = "";
  for (const auto& item : items) out << comma, write(item), comma = ",";
  out << "]";
}

// A chip's own config may give a tensor other types.
void write_tensors(std::ostream& out, const std::deque<ops::OpParamDef>& tensors, const std::deque<ops::OpParamDef>& of_chip) {
  write_list(out, tensors, [&](ops::OpParamDef tensor) {
    for (const auto& own : of_chip)
      if (own.name == tensor.name) tensor = own;
    out << "[" << std::quoted(tensor.name) << "," << (tensor.option == ops::OPTIONAL) << "," << (tensor.option == ops::DYNAMIC) << ",";
    write_list(out, tensor.types, [&](int type) { out << type; });
    out << "," << tensor.types_are_paired << "," << (tensor.has_initial ? std::to_string(tensor.initial) : "null") << "]";
  });
}

void describe(std::ostream& out) {
  write_list(out, ops::definitions, [&](const auto& entry) {
    ops::OpDef& op = *entry.second;
    out << "[" << std::quoted(entry.first) << ",";
    write_list(out, op.core.configs, [&](const auto& config) { out << std::quoted(config.first); });
    const ops::OpAICoreConfig& own = op.core.configs["ascend910b"];
    write_tensors(out << ",", op.inputs, own.inputs);
    write_tensors(out << ",", op.outputs, own.outputs);
    write_list(out << ",", op.attributes, [&](const ops::OpAttrDef& attribute) {
      out << "[" << std::quoted(attribute.name) << "," << std::quoted(attribute.kind) << ",";
      (attribute.has_value ? out << std::quoted(attribute.value) : out << "null") << "]";
    });
    out << "]";
  });
}

template <class T> T next() {
  T value{};
  std::cin >> value;
  return value;
}

void read_tensors(std::vector<gert::Tensor>& tensors) {
  tensors.resize(next<size_t>());
  for (gert::Tensor& tensor : tensors) {
    tensor.is_present = next<bool>();
    tensor.type = ge::DataType(next<int>());
    for (int rank = next<int>(); rank--;) tensor.shape.AppendDim(next<int64_t>());
  }
}

void require(bool holds, const char* otherwise) {
  if (!holds) fputs(otherwise, stderr), exit(1);
}

void tile(std::ostream& out) {
  static gert::TilingParseContext context;
  fe::PlatFormInfos& platform = fe::the_platform;
  std::cin >> context.name >> platform.cores >> platform.ub_bytes >> platform.l2_bytes;
  read_tensors(context.inputs);
  read_tensors(context.outputs);
  context.attributes.values.resize(next<size_t>());
  for (std::string& bytes : context.attributes.values)
    for (int count = next<int>(); count--;) bytes += char(next<int>());

  const vt::Functions& functions = vt::functions[context.name];
  if (next<bool>() && functions.infer_shape) {
    gert::InferShapeContext shapes{context};
    for (gert::Tensor& output : shapes.outputs) output.shape = {};
    require(functions.infer_shape(&shapes) == ge::GRAPH_SUCCESS, "InferShape returned a failure\n");
    context.outputs = shapes.outputs;
  }
  context.compile_info = functions.compile_info;
  require(functions.tiling, "lacks: it registers no tiling function by SetTiling or IMPL_OP_OPTILING(...).Tiling\n");
  require(!functions.parse || functions.parse(&context) == ge::GRAPH_SUCCESS, "TilingParse returned a failure\n");
  require(functions.tiling(&context) == ge::GRAPH_SUCCESS, "the tiling function returned a failure\n");
  require(context.tiling.size <= context.tiling.GetCapacity(), "lacks: its tiling is larger than 64 KiB\n");

  out << "[" << context.blocks << "," << context.key << "," << context.workspaces[0] << ",";
  write_list(out, std::vector<int>(context.tiling.bytes, context.tiling.bytes + context.tiling.size), [&](int byte) { out << byte; });
  write_list(out << ",", context.outputs, [&](const gert::Tensor& output) { out << output.GetSize(); });
  write_list(out << ",", vt::noted_values, [&](const auto& each) { out << "[" << std::quoted(each.first) << ",\"" << each.second << "\"]"; });
  write_list(out << ",", vt::fields, [&](const vt::Field& field) {
    out << "[" << std::quoted(field.owner) << "," << std::quoted(field.type) << "," << std::quoted(field.name) << "," << field.count << "]";
  });
  write_list(out << ",", vt::tiling_structs, [&](const auto& each) { out << "[" << std::quoted(each.first) << "," << std::quoted(each.second) << "]"; });
  uint64_t rest = context.key;
  write_list(out << ",", vt::key_parts, [&](const vt::KeyPart& part) {
    const uint64_t code = rest & ((1ull << part.bits) - 1);
    rest >>= part.bits;
    require(part.values.empty() || code < part.values.size(), "the tiling key has a value that ASCENDC_TPL_ARGS_DECL does not list\n");
    out << "[" << std::quoted(part.kind) << "," << (part.values.empty() ? code : part.values[code]) << "]";
  });
  out << "]";
}

}  // namespace

// Binding is lazy, since a tiling often names functions for other chips that are not compiled.
extern "C" void vt_answer(const char* library, const char* answer) {
  if (!dlopen(library, RTLD_LAZY)) fprintf(stderr, "lacks: %s\n", dlerror()), exit(1);
  std::ofstream out(answer);
  out.precision(17);
  next<std::string>() == "describe" ? describe(out) : tile(out);
}
