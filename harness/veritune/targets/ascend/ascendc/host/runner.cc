// Loads a project's host code, and answers one question about it. host.py asks, in a process of its own.
#include <dlfcn.h>

#include <fstream>
#include <iomanip>

#include "host.h"

namespace {

std::map<std::string, vt::Functions> functions;
std::map<std::string, const char*> tiling_structs;
std::map<std::string, long double> noted_values;
std::vector<vt::Field> fields;

// Writes a Python literal, with a comma after each item. NaN is None, and 1e999 is Python's infinity.
struct Answer {
  void put(const char* text) { (text ? out << std::quoted(text) : out << "None") << ","; }
  void put(long double number) { (number == number ? out << std::clamp(number, -1e999L, 1e999L) : out << "None") << ","; }
  void put(const vt::Field& field) { row(field.owner, field.type, field.name, field.count); }
  void put(const ops::OpAttrDef& own) { own.has_default && !own.text ? row(own.name, own.kind, own.numbers) : row(own.name, own.kind, own.text); }
  void put(const ops::OpParamDef& own) {
    row(own.name, own.option == ops::OPTIONAL, own.option == ops::DYNAMIC, own.types, own.types_are_paired, own.initial);
  }
  void put(ops::OpDef* op) {
    for (const auto& own : op->core.on_a2.inputs) op->Input(own.name) = own;
    for (const auto& own : op->core.on_a2.outputs) op->Output(own.name) = own;
    row(op->core.op, op->core.chips, op->inputs, op->outputs, op->attributes);
  }
  template <class Name, class Value> void put(const std::pair<Name, Value>& pair) { row(pair.first.c_str(), pair.second); }
  template <class Items, class = decltype(Items().begin())> void put(const Items& items) {
    out << "[";
    for (const auto& item : items) put(item);
    out << "],";
  }
  template <class... Items> void row(const Items&... items) { out << "[", (put(items), ...), out << "],"; }

  std::ofstream out;
};

template <class T> T next() {
  T value{};
  std::cin >> value;
  return value;
}

void read_tensors(vt::List<gert::Tensor>& tensors) {
  for (int count = next<int>(); count--;) {
    gert::Tensor& tensor = tensors.add({{}, next<bool>(), ge::DataType(next<int>())});
    for (int rank = next<int>(); rank--;) tensor.shape.AppendDim(next<int64_t>());
  }
}

void require(bool holds, const char* otherwise) {
  if (!holds) fputs(otherwise, stderr), exit(1);
}

void tile(const char* op, Answer& answer) {
  static gert::TilingParseContext context;
  context.name = op;
  std::cin >> fe::the_platform.cores >> fe::the_platform.ub_bytes >> fe::the_platform.l2_bytes;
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

  std::vector<size_t> output_bytes;
  for (const gert::Tensor& output : context.outputs) output_bytes.push_back(output.GetSize());
  std::vector<std::pair<std::string, long double>> arguments;  // of the template; NaN for one that is not listed
  uint64_t rest = context.key;
  for (const vt::KeyPart& part : vt::key_parts) {
    const uint64_t code = rest & ((1ull << part.bits) - 1);
    rest >>= part.bits;
    arguments.emplace_back(part.kind, code < part.values.size() ? part.values[code] : std::nanl(""));
  }
  const std::vector<int> data(context.tiling.bytes, context.tiling.bytes + context.tiling.size);
  answer.row(context.blocks, context.key, context.workspaces[0], data, output_bytes, noted_values, fields, tiling_structs, arguments);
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
vt::KeyPart vt::key_part(const char* kind, int bits, int listing, const List<uint64_t>& numbers) {
  KeyPart part{kind, bits};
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
    require(place < listed.size(), "the tiling key has a value that ASCENDC_TPL_ARGS_DECL does not list\n");
    key = key << key_parts[at].bits | place;
  }
  return key;
}

std::string ge::TypeUtils::DataTypeToSerialString(DataType type) { return "data type " + std::to_string(type); }
std::string ge::TypeUtils::FormatToSerialString(Format format) { return "format " + std::to_string(format); }
std::string Ops::Base::ToString(ge::DataType type) { return ge::TypeUtils::DataTypeToSerialString(type); }

std::string Ops::Base::ToString(const gert::Shape& shape) {
  std::string dims;
  for (size_t axis = 0; axis < shape.GetDimNum(); ++axis) dims += (axis ? "," : "") + std::to_string(shape[axis]);
  return "[" + dims + "]";
}

// With no `op` to tile, it lists the definitions.
extern "C" void vt_answer(const char* library, const char* file, const char* op) {
  // Binding is lazy, since a tiling often names functions for other chips that are not compiled.
  if (!dlopen(library, RTLD_LAZY)) fprintf(stderr, "lacks: %s\n", dlerror()), exit(1);
  Answer answer{std::ofstream(file)};
  answer.out.precision(20);  // enough for any 64-bit integer
  *op ? tile(op, answer) : answer.put(ops::definitions);
}
