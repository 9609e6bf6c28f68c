// source.py rewrites `__ubuf__ T*` and `__gm__ T*` into these pointer types, so that every access, scalar ones
// included, reaches the runtime with its line. Ascend C keeps plain pointers instead: see address_space.h.
#pragma once
#include "abi.h"

// A type of its own, so that one argument too many is not taken for the line.
#define VT_LINE vt::Line line = vt::Line(__builtin_LINE())

namespace vt {

enum class Line : int {};

// The scalar unit stores and converts half and bfloat16, but does no arithmetic in them.
struct half {
  Float16 value;
  half() = default;
  constexpr half(double number) : value(number) {}
  constexpr operator float() const { return value; }
};

struct bfloat16_t {
  uint16_t bits;
  bfloat16_t() = default;
  constexpr bfloat16_t(float value) : bits(value != value ? 0x7FC0 : rounded(__builtin_bit_cast(uint32_t, value))) {}
  constexpr operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
  static constexpr uint16_t rounded(uint32_t wide) { return (wide + 0x7FFF + (wide >> 16 & 1)) >> 16; }
};

template <class T> struct TypeOf;
template <> struct TypeOf<half> { static constexpr Type id = Type::float16; };
template <> struct TypeOf<bfloat16_t> { static constexpr Type id = Type::bfloat16; };
template <> struct TypeOf<float> { static constexpr Type id = Type::float32; };
template <> struct TypeOf<int8_t> { static constexpr Type id = Type::int8; };
template <> struct TypeOf<uint8_t> { static constexpr Type id = Type::uint8; };
template <> struct TypeOf<int16_t> { static constexpr Type id = Type::int16; };
template <> struct TypeOf<uint16_t> { static constexpr Type id = Type::uint16; };
template <> struct TypeOf<int32_t> { static constexpr Type id = Type::int32; };
template <> struct TypeOf<uint32_t> { static constexpr Type id = Type::uint32; };
template <> struct TypeOf<int64_t> { static constexpr Type id = Type::int64; };
template <class T> constexpr int64_t kSize = sizeof(T);
template <> inline constexpr int64_t kSize<void> = 1;
using Int = int64_t;

template <class T, bool kGlobal> struct Element;

// The index of `u[i]`. An operator cannot have a default argument, so the line comes in with the conversion to this.
// It lives until its statement ends. An element that outlives it, as in `auto old = u[i]`, is a copy, and is read then.
struct Subscript {
  Subscript(Int number, VT_LINE) : value(number), where(int(line)) {}
  template <class Stored, class = decltype(Stored::address)> Subscript(const Stored& stored, VT_LINE) : Subscript(Int(stored), line) {}
  ~Subscript() { if (element) detach(element); }
  Int value;
  int where;
  mutable void* element = nullptr;
  mutable void (*detach)(void*) = nullptr;
};

template <bool> struct Enabled {};
template <> struct Enabled<true> { using Type = void; };
template <bool kHolds> using If = typename Enabled<kHolds>::Type;
template <class T> constexpr bool kIsHalf = false;
template <> inline constexpr bool kIsHalf<half> = true;
template <bool kGlobal> constexpr bool kIsHalf<Element<half, kGlobal>> = true;

#define VT_REFUSE(op)                                                                              \
  template <class A, class B, class = If<kIsHalf<A> || kIsHalf<B>>> half operator op(A, B) {       \
    static_assert(!kIsHalf<A> && !kIsHalf<B>, "half precision operation is not allowed in aicore function"); \
    return {};                                                                                     \
  }
VT_REFUSE(+) VT_REFUSE(-) VT_REFUSE(*) VT_REFUSE(/)

template <class T, bool kGlobal> struct Pointer {
  Int at;
  Pointer() : at(0) {}
  explicit Pointer(Int address) : at(address) {}
  template <class Other> explicit Pointer(Pointer<Other, kGlobal> other) : at(other.at) {}
  template <class Whole, class = decltype(Whole() % 1)> explicit operator Whole() const { return Whole(at); }
  Pointer operator+(Int count) const { return Pointer(at + count * kSize<T>); }
  Pointer operator-(Int count) const { return *this + -count; }
  Pointer& operator+=(Int count) { return *this = *this + count; }
  Pointer& operator-=(Int count) { return *this = *this - count; }
  Pointer& operator++() { return *this += 1; }
  Pointer operator++(int) { return (*this += 1) - 1; }
  Element<T, kGlobal> operator[](const Subscript& index) const { return {at + index.value * kSize<T>, index}; }

  struct Dereference : Subscript {
    Dereference(Pointer pointer, VT_LINE) : Subscript(pointer.at, line) {}
  };
  friend Element<T, kGlobal> operator*(const Dereference& address) { return {address.value, address}; }
};

template <class T> T value_of(T value) { return value; }
template <class T, bool kGlobal> T value_of(const Element<T, kGlobal>& element) { return element; }

// A nameless element stands for the memory. One with a name is a variable of its own.
#define VT_UPDATE(changed, result, ...)                                                          \
  __VA_ARGS__ && { const T old = *this; const T now = store(changed); return result; } \
  __VA_ARGS__ & { detach(); const T old = *this; const T now = store(changed); return result; }
#define VT_COMPOUND(op) VT_UPDATE(T(old op value_of(value)), now, template <class V> T operator op##=(const V& value))

template <class T, bool kGlobal> struct Element {
  Element(Int address, const Subscript& index) : address(address), line_(index.where), index_(&index) {
    index.element = this;
    index.detach = [](void* element) { static_cast<Element*>(element)->detach(); };
  }
  Element(const Element& other) : address(other.address), copy_(other) {}
  ~Element() { if (index_) index_->element = nullptr; }

  operator T() const { return index_ ? *static_cast<T*>(vt_scalar(kGlobal, address, sizeof(T), false, line_)) : copy_; }
  template <class Wide, class = If<kIsHalf<T> && !kIsHalf<Wide>>> explicit operator Wide() const { return Wide(operator T()); }
  T operator=(T value) && { return store(value); }
  T operator=(T value) & { return detach(), store(value); }
  T operator=(const Element& other) && { return store(other); }
  T operator=(const Element& other) & { return detach(), store(other); }
  VT_COMPOUND(+) VT_COMPOUND(-) VT_COMPOUND(*) VT_COMPOUND(/) VT_COMPOUND(%)
  VT_COMPOUND(&) VT_COMPOUND(|) VT_COMPOUND(^) VT_COMPOUND(<<) VT_COMPOUND(>>)
  VT_UPDATE(old + 1, now, T operator++()) VT_UPDATE(old + 1, old, T operator++(int))
  VT_UPDATE(old - 1, now, T operator--()) VT_UPDATE(old - 1, old, T operator--(int))
  Pointer<T, kGlobal> operator&() const { return Pointer<T, kGlobal>(address); }
  Element as_reference() const { return {address, line_}; }

  Int address;

 private:
  static inline const Subscript kNeverEnds{0};  // the index of a reference
  Element(Int address, int line) : address(address), line_(line), index_(&kNeverEnds) {}

  T store(T value) { return (index_ ? *static_cast<T*>(vt_scalar(kGlobal, address, sizeof(T), true, line_)) : copy_) = value; }
  void detach() {
    if (index_ == &kNeverEnds) return;
    copy_ = operator T();
    if (index_) index_->element = nullptr;
    index_ = nullptr;
  }

  int line_ = 0;
  const Subscript* index_ = nullptr;  // null for a copy
  T copy_{};
};

// source.py puts this around what `auto&` binds to, since no type can tell a reference from a variable.
template <class T> T& reference_to(T& value) { return value; }
template <class T, bool kGlobal> Element<T, kGlobal> reference_to(Element<T, kGlobal>&& element) { return element.as_reference(); }

#ifdef VT_PLAIN_POINTERS
template <class T> using Ub = T*;
template <class T> using Gm = T*;
inline thread_local uint8_t* base;  // the host's address of simulated address 0
// A pointer that was made from a small number is an offset into UB.
inline Int at(const volatile void* pointer) { return uintptr_t(pointer) >> 32 ? Int(pointer) - Int(base) : Int(pointer); }
#else
template <class T> using Ub = Pointer<T, false>;
template <class T> using Gm = Pointer<T, true>;
template <class T, bool kGlobal> Int at(Pointer<T, kGlobal> pointer) { return pointer.at; }

struct Argument {
  Int at;
  template <class T> operator Gm<T>() const { return Gm<T>(at); }
};
#endif

}  // namespace vt
