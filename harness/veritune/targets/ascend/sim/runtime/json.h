// A launch's report as JSON, in which a struct, a tuple and a container are all lists.
#pragma once
#include <charconv>

#include "cycles.h"

namespace vt {

inline std::string json(double number) {
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number, std::chars_format::general, 15).ptr};
}

template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, bool> = true> std::string json(Integer number) { return std::to_string(number); }

inline std::string json(const char* words) {
  std::string quoted = "\"";
  for (char letter : std::string_view(words)) quoted += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return quoted + '"';
}

template <class... Items> std::string row(const Items&... items);
template <class... Items> std::string json(const std::tuple<Items...>& items) { return std::apply(row<Items...>, items); }
template <class Key, class Value> std::string json(const std::pair<Key, Value>& entry) { return row(entry.first, entry.second); }
inline std::string json(const Span& s) { return row(s.block, s.pipe, s.line, s.name, s.start, s.end); }
inline std::string json(const Allocation& a) { return row(a.address, a.bytes, a.count, a.producer, a.consumer, a.line); }
inline std::string json(const Fault& f) {
  return row(f.kind.c_str(), f.detail.c_str(), f.place.line, f.place.address, f.place.other_line, f.place.pipe, f.block, f.time, f.allocations);
}

template <class Container, class = typename Container::value_type> std::string json(const Container& items) {
  std::string joined;
  for (const auto& item : items) joined += (joined.empty() ? "" : ",") + json(item);
  return "[" + joined + "]";
}

template <class... Items> std::string row(const Items&... items) { return "[" + (("," + json(items)) + ...).substr(1) + "]"; }

inline std::string object(std::initializer_list<std::pair<const char*, std::string>> fields) {
  std::string joined;
  for (const auto& [name, value] : fields) joined += "," + json(name) + ":" + value;
  return "{" + joined.substr(1) + "}";
}

}  // namespace vt
