// What the scenarios share: the form of their results, and a few helpers for reading tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "samegrad/samegrad.hpp"

namespace scenario {

namespace sg = samegrad;

/// Each quantity has one value, or one for each step.
using Findings = std::map<std::string, std::vector<double>>;

/// This process's part of a batch that every rank has in full.
template <class T, class D>
sg::Tensor<T, D> own_rows(const auto& dp, const sg::Tensor<T, D>& x) {
  return x.slice(0, x.size(0) * dp.rank() / dp.size(), x.size(0) * (dp.rank() + 1) / dp.size());
}

/// The elements of a list of tensors, end to end.
std::vector<double> values_of(const auto& tensors) {
  std::vector<double> values;
  for (const auto& tensor : tensors) {
    const auto part = tensor.to_vector();
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

/// How many elements of `tensors` differ from what `values_of` gave before.
double count_changes(const std::vector<double>& before, const auto& tensors) {
  const std::vector<double> now = values_of(tensors);
  double count = 0;
  for (std::size_t i = 0; i < now.size(); ++i) count += now[i] != before[i] ? 1 : 0;
  return count;
}

}  // namespace scenario
