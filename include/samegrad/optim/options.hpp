// What optimizers' options are made of, and how a rule lists them to be checked and saved.
#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <type_traits>

#include "samegrad/core/error.hpp"
#include "samegrad/core/function_ref.hpp"

namespace samegrad {
namespace optim {

/// The values that an option may take: from `low` to `high`, which is left out unless `closed`.
struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool closed = false;
};

}  // namespace optim

namespace detail {

inline constexpr optim::Range below_one{0, 1};
inline constexpr optim::Range up_to_one{0, 1, true};
inline constexpr optim::Range positive{std::numeric_limits<double>::denorm_min()};
inline constexpr optim::Range finite{std::numeric_limits<double>::lowest()};
/// Counts that a double holds exactly.
inline constexpr optim::Range from_zero{0, 0x1p53, true};
inline constexpr optim::Range from_one{1, 0x1p53, true};

/// Returns `value`, or throws if it is NaN, out of range, or has a fraction that it should not.
SG_DETAIL_COMPILED double checked(const char* op, const char* name, double value, optim::Range range = {},
                                  bool whole = false) {
  const bool inside = value >= range.low && (range.closed ? value <= range.high : value < range.high);
  if (inside && (!whole || value == std::trunc(value))) return value;
  std::string rule = range.low == positive.low ? "above 0"
                     : range.low == finite.low ? ""
                                               : text("at least ", range.low);
  const bool unbounded = std::isinf(range.high);
  const std::string upper = unbounded ? "finite" : text(range.closed ? "at most " : "below ", range.high);
  if (!unbounded || !range.closed) rule += rule.empty() ? upper : " and " + upper;
  fail(op, name, " must be ", whole ? "a whole number, " : "", rule, ", got ", value);
}

template <class X>
concept HasItem = requires(const X& x) {
  x.numel();
  x.item();
};

}  // namespace detail

namespace optim {

/// A number, or a copy of the value of a one-element tensor on any device.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  SG_HOST_DEVICE constexpr Scalar(double value = 0) : value_(value) {}
  template <detail::HasItem X>
  Scalar(const X& tensor) {
    if (tensor.numel() != 1) detail::fail("optim", "expected a tensor of one element, got the shape ", tensor.shape());
    value_ = static_cast<double>(tensor.item());
  }
  SG_HOST_DEVICE constexpr operator double() const { return value_; }
  // NOLINTEND(google-explicit-constructor)

  Scalar& operator*=(double factor) { return *this = value_ * factor; }
  Scalar& operator/=(double divisor) { return *this = value_ / divisor; }

 private:
  double value_;
};

/// The decay rates of two moving averages, written `{0.9, 0.999}`.
struct Betas {
  double first;
  double second;
};

/// What an options struct's `describe` is given. Each option shown to it is checked, saved and loaded.
class OptionList {
 public:
  using Visit = detail::FunctionRef<void(const char* name, double& value)>;

  OptionList(const char* optimizer, Visit visit) : optimizer_(optimizer), visit_(visit) {}

  /// `value` is a number, a bool or an enumeration.
  template <class X>
  void operator()(const char* name, X& value, Range range = {}) const {
    if constexpr (std::is_enum_v<X>) {
      value = static_cast<X>(static_cast<int>(show(name, static_cast<int>(value), range, true)));
    } else if constexpr (std::is_same_v<X, bool>) {
      value = show(name, value ? 1 : 0, detail::up_to_one, true) != 0;
    } else if constexpr (std::is_integral_v<X>) {
      constexpr auto largest = static_cast<double>(std::numeric_limits<X>::max());
      if (range.high >= largest) range = {range.low, largest};
      value = static_cast<X>(show(name, static_cast<double>(value), range, true));
    } else {
      value = static_cast<X>(show(name, value, range, false));
    }
  }
  void operator()(Betas& betas) const {
    (*this)("beta1", betas.first, detail::below_one);
    (*this)("beta2", betas.second, detail::below_one);
  }
  /// The two options that Adam's relatives share.
  void operator()(Betas& betas, double& eps) const {
    (*this)(betas);
    (*this)("eps", eps);
  }

 private:
  SG_DETAIL_COMPILED double show(const char* name, double value, Range range, bool whole) const {
    visit_(name, value);
    return detail::checked(optimizer_, name, value, range, whole);
  }

  const char* optimizer_;
  Visit visit_;
};

}  // namespace optim
}  // namespace samegrad
