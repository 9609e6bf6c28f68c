// Loads a project's host code, and answers one question about it in JSON. host.py asks, in a process of its own.
#include <dlfcn.h>

#include <fstream>
#include <iomanip>

#include "host.h"

namespace {

constexpr int kDigits = 20;  // enough for any 64-bit integer
std::map<std::string, vt::Functions> functions;
std::map<std::string, std::string> tiling_structs;
std::map<std::string, long double> noted_values;
std::vector<vt::Field> fields;

// Writes `[first, second...]`, where `write` writes one item.
template <class Items, class Write> void write_list(std::ostream& out, const Items& items, Write write) {
  out << "[";
  const char* comma = "";
  for (const auto& item : items) out << comma, write(item), comma = ",";
  out << "]";
}

// A chip's own config may give a tensor other types.
void write_tensors(std::ostream& out, const vt::List<ops::OpParamDef>& tensors, const vt::List<ops::OpParamDef>& of_chip) {
  write_list(out, tensors, [&](ops::OpParamDef tensor) {
    for (const auto& own : of_chip)
      if (strcmp(own.name, tensor.name) == 0) tensor = own;
    out << "[" << std::quoted(tensor.name) << "," << (tensor.option == ops::OPTIONAL) << "," << (tensor.option == ops::DYNAMIC) << ",";
    write_list(out, tensor.types, [&](int type) { out << type; });
    out << "," << tensor.types_are_paired << "," << (tensor.has_initial ? std::to_string(tensor.initial) : "null") << "]";
  });
}

void describe(std::ostream& out) {
  write_list(out, ops::definitions, [&](const ops::OpDef* op) {
    out << "[" << std::quoted(op->core.op) << ",";
    write_list(out, op->core.chips, [&](const char* chip) { out << std::quoted(chip); });
    write_tensors(out << ",", op->inputs, op->core.on_a2.inputs);
    write_tensors(out << ",", op->outputs, op->core.on_a2.outputs);
    write_list(out << ",", op->attributes, [&](const ops::OpAttrDef& attribute) {
      out << "[" << std::quoted(attribute.name) << "," << std::quoted(attribute.kind) << ",";
      std::ostringstream numbers;
      for (long double number : attribute.numbers) numbers << std::setprecision(kDigits) << number << " ";
      (attribute.has_default ? out << std::quoted(attribute.text ? attribute.text : numbers.str()) : out << "null") << "]";
    });
    out << "]";
  });
}

template <class T> T next() {
  T value{};
  std::cin >> value;
  return value;
}

void read_tensors(vt::List<gert::Tensor>& tensors) {
  for (int count = next<int>(); count--;) {
    gert::Tensor& tensor = tensors.add({});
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
  context.name = strdup(next<std::string>().c_str());
  std::cin >> platform.cores >> platform.ub_bytes >> platform.l2_bytes;
  read_tensors(context.inputs);
  read_tensors(context.outputs);
  for (int attributes = next<int>(); attributes--;) {
    std::string& bytes = *new std::string;
    for (int count = next<int>(); count--;) bytes += char(next<int>());
    context.attributes.values.add(bytes.data());
  }

  const vt::Functions& functions = vt::functions_of(context.name);
  if (next<bool>() && functions.infer_shape) {
    gert::InferShapeContext shapes{context};
    for (gert::Tensor& output : shapes.outputs) output.shape = {};
    require(functions.infer_shape(&shapes) == ge::GRAPH_SUCCESS, "InferShape returned a failure\n");
  }
  context.compile_info = functions.compile_info;
  require(functions.tiling, "lacks: it registers no tiling function by SetTiling or IMPL_OP_OPTILING(...).Tiling\n");
  require(!functions.parse || functions.parse(&context) == ge::GRAPH_SUCCESS, "TilingParse returned a failure\n");
  require(functions.tiling(&context) == ge::GRAPH_SUCCESS, "the tiling function returned a failure\n");
  require(context.tiling.size <= context.tiling.GetCapacity(), "lacks: its tiling is larger than 64 KiB\n");

  out << "[" << context.blocks << "," << context.key << "," << context.workspaces[0] << ",";
  write_list(out, std::vector<int>(context.tiling.bytes, context.tiling.bytes + context.tiling.size), [&](int byte) { out << byte; });
  write_list(out << ",", context.outputs, [&](const gert::Tensor& output) { out << output.GetSize(); });
  write_list(out << ",", noted_values, [&](const auto& each) { out << "[" << std::quoted(each.first) << ",\"" << each.second << "\"]"; });
  write_list(out << ",", fields, [&](const vt::Field& field) {
    out << "[" << std::quoted(field.owner) << "," << std::quoted(field.type) << "," << std::quoted(field.name) << "," << field.count << "]";
  });
  write_list(out << ",", tiling_structs, [&](const auto& each) { out << "[" << std::quoted(each.first) << "," << std::quoted(each.second) << "]"; });
  uint64_t rest = context.key;
  write_list(out << ",", vt::key_parts, [&](const vt::KeyPart& part) {
    const uint64_t code = rest & ((1ull << part.bits) - 1);
    rest >>= part.bits;
    if (part.values.size() && code >= part.values.size()) out << "null";
    else out << "[" << std::quoted(part.kind) << "," << (part.values.size() ? part.values[code] : code) << "]";
  });
  out << "]";
}

}  // namespace

// What the headers only declare, so that a project's files need not compile it again.
vt::Functions& vt::functions_of(const char* op) { return functions[op]; }
void vt::note(const char* field, long double value) { noted_values[field] = value; }
bool vt::register_struct(const char* op, const char* name) { return tiling_structs[op] = name, true; }

void vt::add_field(const Field& field) {
  for (const Field& known : fields)
    if (strcmp(known.owner, field.owner) == 0 && strcmp(known.name, field.name) == 0) return;
  fields.push_back(field);
}

// Unless `listing` says that the numbers are a plain list, the first of them counts the ranges that follow it.
vt::KeyPart vt::listed_part(int bits, int listing, const List<uint64_t>& numbers) {
  KeyPart part{"number", bits};
  size_t at = 0;
  if (listing != ASCENDC_TPL_UI_LIST)
    for (at = 1; at < 1 + 2 * numbers[0]; at += 2)
      for (uint64_t value = numbers[at]; value <= numbers[at + 1]; ++value) part.values.add(value);
  while (at < numbers.size()) part.values.add(numbers[at++]);
  return part;
}

uint64_t vt::encode_key(const List<uint64_t>& values) {
  uint64_t key = 0;
  for (size_t at = std::min(key_parts.size(), values.size()); at--;) {
    const List<uint64_t>& listed = key_parts[at].values;
    const uint64_t place = std::find(listed.begin(), listed.end(), values[at]) - listed.begin();
    require(!listed.size() || place < listed.size(), "the tiling key has a value that ASCENDC_TPL_ARGS_DECL does not list\n");
    key = key << key_parts[at].bits | (listed.size() ? place : values[at]);
  }
  return key;
}

std::string ge::TypeUtils::DataTypeToSerialString(DataType type) { return "data type " + std::to_string(type); }
std::string ge::TypeUtils::FormatToSerialString(Format format) { return "format " + std::to_string(format); }
std::string Ops::Base::ToString(ge::DataType type) { return ge::TypeUtils::DataTypeToSerialString(type); }

std::string Ops::Base::ToString(const gert::Shape& shape) {
  std::ostringstream text;
  write_list(text, std::vector<int64_t>(&shape[0], &shape[shape.GetDimNum()]), [&](int64_t dim) { text << dim; });
  return text.str();
}

// Binding is lazy, since a tiling often names functions for other chips that are not compiled.
extern "C" void vt_answer(const char* library, const char* answer) {
  if (!dlopen(library, RTLD_LAZY)) fprintf(stderr, "lacks: %s\n", dlerror()), exit(1);
  std::ofstream out(answer);
  out.precision(kDigits);
  next<std::string>() == "describe" ? describe(out) : tile(out);
}
