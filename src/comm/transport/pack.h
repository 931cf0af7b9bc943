#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/error.h"

// Turns what ranks tell each other into text and back: numbers, strings, vectors and maps of them,
// and any struct whose `fields()` ties its members.
namespace doppio {
namespace pack_internal {

template <typename T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

template <typename T>
void Put(std::string& text, const T& value) {
  if constexpr (Scalar<T>) {
    text.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (requires { value.first; }) {
    Put(text, value.first);
    Put(text, value.second);
  } else if constexpr (std::ranges::range<T>) {
    Put(text, static_cast<uint32_t>(value.size()));
    for (const auto& element : value) Put(text, element);
  } else {
    std::apply([&](const auto&... field) { (Put(text, field), ...); },
               const_cast<T&>(value).fields());
  }
}

template <typename T>
T Take(std::string_view& text) {
  T value{};
  if constexpr (Scalar<T>) {
    if (text.size() < sizeof value) {
      throw Error("", "another rank sent a message that this one cannot read",
                  "run the same version of the program on all hosts");
    }
    text.copy(reinterpret_cast<char*>(&value), sizeof value);
    text.remove_prefix(sizeof value);
  } else if constexpr (std::ranges::range<T>) {
    for (auto left = Take<uint32_t>(text); left > 0; --left) {
      if constexpr (requires { typename T::mapped_type; }) {
        const auto key = Take<typename T::key_type>(text);
        value[key] = Take<typename T::mapped_type>(text);
      } else {
        value.push_back(Take<typename T::value_type>(text));
      }
    }
  } else {
    std::apply([&]<typename... F>(F&... field) { ((field = Take<F>(text)), ...); }, value.fields());
  }
  return value;
}

}  // namespace pack_internal

template <typename T>
std::string Pack(const T& value) {
  std::string text;
  pack_internal::Put(text, value);
  return text;
}

// Throws Error if `text` is too short. What follows the value is ignored.
template <typename T>
T Unpack(std::string_view text) {
  return pack_internal::Take<T>(text);
}

}  // namespace doppio
