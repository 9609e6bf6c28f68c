// A tiling struct, which notes its fields so that the kernel can be given a plain twin, and templated tiling keys.
#pragma once
#include "types.h"

namespace vt {

struct Field {
  const char *owner, *type, *name;
  size_t count;  // 0 unless it is an array
};
void add_field(const Field& field);
void note(const char* field, long double value);
bool register_struct(const char* op, const char* name);  // `op` may end with a tiling key, as Add_2

// Returns the empty value of a field. An inner struct's fields are declared before it is.
template <class T> T declare(const Field& field) {
  T empty{};
  return add_field(field), empty;
}

template <class T> T noted(const char* field, T value) {
  if constexpr (std::is_arithmetic_v<T>) note(field, value);
  return value;
}

template <class T, size_t kCount> struct Array { T items[kCount]; };

// A templated kernel's parameter. It takes `bits` of the key, which hold the place of its value in `values`.
struct KeyPart {
  const char* kind;
  int bits;
  List<uint64_t> values;
};
inline List<KeyPart> key_parts;
KeyPart key_part(const char* kind, int bits, int listing, const List<uint64_t>& numbers);
uint64_t encode_key(const List<uint64_t>& values);
template <class... Numbers> uint64_t tiling_key(Numbers... numbers) { return encode_key({uint64_t(numbers)...}); }

}  // namespace vt

#define BEGIN_TILING_DATA_DEF(Name)                                                              \
  struct Name {                                                                                  \
    static constexpr const char* kName = #Name;                                                  \
    size_t GetDataSize() const { return (sizeof *this + 7) / 8 * 8; }                            \
    void SaveToBuffer(void* to, size_t room) const { memcpy(to, this, room < sizeof *this ? room : sizeof *this); }
#define TILING_DATA_FIELD_DEF(T, name)                           \
  T name##_ = ::vt::declare<T>({kName, #T, #name, 0});           \
  void set_##name(T value) { name##_ = ::vt::noted(#name, value); } \
  T get_##name() const { return name##_; }
#define TILING_DATA_FIELD_DEF_ARR(T, count, name)                                                    \
  ::vt::Array<T, count> name##_ = ::vt::declare<::vt::Array<T, count>>({kName, #T, #name, count});   \
  void set_##name(const T* values) { std::copy_n(values, count, name##_.items); }                    \
  T* get_##name() { return name##_.items; }
#define TILING_DATA_FIELD_DEF_STRUCT(T, name) T name = ::vt::declare<T>({kName, #T, #name, 0});
#define END_TILING_DATA_DEF }
#define REGISTER_TILING_DATA_CLASS(Op, Name) static auto vt_struct_of_##Op = (Name(), ::vt::register_struct(#Op, Name::kName));

#define ASCENDC_TPL_UI_RANGE 0
#define ASCENDC_TPL_UI_LIST 1
#define ASCENDC_TPL_UI_MIX 2
#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_UINT_DECL(name, bits, listing, ...) ::vt::key_part("number", bits, listing, {__VA_ARGS__})
#define ASCENDC_TPL_BOOL_DECL(...) ::vt::key_part("number", 1, ASCENDC_TPL_UI_LIST, {0, 1})
#define ASCENDC_TPL_DTYPE_DECL(...) ::vt::key_part("number", 8, ASCENDC_TPL_UI_RANGE, {1, 0, 255})
#define ASCENDC_TPL_FORMAT_DECL(...) ::vt::key_part("number", 8, ASCENDC_TPL_UI_RANGE, {1, 0, 255})
#define ASCENDC_TPL_DATATYPE_DECL(...) ::vt::key_part("type", 8, ASCENDC_TPL_UI_RANGE, {1, 0, 255})
#define ASCENDC_TPL_ARGS_DECL(Op, ...) static auto vt_key_of_##Op = ::vt::key_parts = ::vt::List<::vt::KeyPart>{__VA_ARGS__}
#define ASCENDC_TPL_SEL(...)
#define GET_TPL_TILING_KEY(...) ::vt::tiling_key(__VA_ARGS__)
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))
