// A parameter type for a sequence that the callee only reads.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

namespace samegrad::detail {

/// A span that can also be written `{a, b}`, which lasts until the end of the calling statement.
template <class T>
struct List : std::span<const T> {
  List() = default;
  List(const T* first, std::size_t count) : std::span<const T>(first, count) {}
  List(std::initializer_list<T> items) : List(items.begin(), items.size()) {}
  List(const std::vector<T>& items) : List(items.data(), items.size()) {}  // NOLINT(google-explicit-constructor)
};

}  // namespace samegrad::detail
