// Reads the state of optimizers, schedulers and scalers.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/nn/restore.hpp"
#include "samegrad/optim/options.hpp"

namespace samegrad::detail {

/// Hands out a state's entries, and then checks that none is left over. The owner takes them only after `finish`.
class SavedState {
 public:
  SavedState(const char* op, const StateDict& state) : op_(op), state_(state) {}

  bool contains(const std::string& key) const { return state_.contains(key); }
  void require(const std::string& key) const {
    if (!contains(key)) fail(op_, "the state has no \"", key, "\", so nothing was loaded");
  }

  /// With no check of its value.
  SG_DETAIL_COMPILED double any_number(const std::string& key) {
    require(key);
    const Array& a = stored(state_, key);
    const Dtype dtype = a.kind->dtype;
    if (a.numel() != 1 || !(is_floating(dtype) || dtype == Dtype::int64)) {
      fail(op_, "\"", key, "\" must be one number, but is ", dtype, " ", a.shape);
    }
    ignore(key);
    if (dtype == Dtype::int64) return static_cast<double>(*a.data<std::int64_t>());
    return *stored_as(a, Dtype::float64).data<double>();
  }
  double number(const std::string& key, optim::Range range = {}) {
    return checked(op_, key.c_str(), any_number(key), range);
  }
  std::int64_t count(const std::string& key, optim::Range range = from_zero) {
    return static_cast<std::int64_t>(checked(op_, key.c_str(), any_number(key), range, true));
  }

  /// `finish` fills `target`.
  void fill(std::string key, Array target) { targets_.push_back({std::move(key), std::move(target)}); }
  void ignore(const std::string& key) { used_.insert(key); }

  SG_DETAIL_COMPILED void finish() const {
    restore(state_.renamed([&](const std::string& key) { return used_.contains(key) ? "" : key; }), targets_, {}, op_);
  }

 private:
  const char* op_;
  const StateDict& state_;
  std::set<std::string> used_;
  std::vector<NamedArray> targets_;
};

}  // namespace samegrad::detail
