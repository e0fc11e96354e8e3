// The tensors that a module owns, and its training flag.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad {
namespace detail {

/// The value of `x`, whole and dense, off the tape, in memory that nothing else sees. If `x` is `expiring` and already
/// so, that is its own memory.
SG_DETAIL_OUTLINE inline AnyTensor unshared(const AnyTensor& x, bool expiring) {
  if (!handle_of(x)) return {};
  const Array& a = array_of(x);
  const bool reuses =
      expiring && handle_of(x)->has_one_owner() && a.is_whole() && is_exclusive(a) && a.is_dense(a.order());
  return AnyTensor(reuses ? a : copy_of(gathered("Parameter", a), a.order()));
}

template <class Wanted, class X>
AnyTensor unshared_value(X&& x) {
  require_same_type<Wanted, X>();
  return unshared(evaluated(x), std::same_as<X, TensorOf<X>>);
}

}  // namespace detail

namespace nn {

/// A tensor of dtype `Weight<P>` that its module trains and saves. It shares its elements with nothing: a copy is deep,
/// and so must be explicit. Assigning a new value replaces the parameter, and optimizers that hold the old one then
/// throw.
template <class P, class D>
class Parameter : public Tensor<Weight<P>, D> {
  using Base = Tensor<Weight<P>, D>;
  static_assert(detail::is_floating(dtype_of<Weight<P>>),
                "samegrad: a Parameter must be floating; keep integers in an nn::Buffer");

 public:
  static constexpr bool samegrad_is_parameter = true;

  /// Absent, as an unused bias is: `defined()` is false, and the module skips it.
  Parameter() = default;

  /// Takes the value of `initial`, and requires a gradient.
  template <TensorLike X>
  requires(!std::same_as<std::remove_cvref_t<X>, Parameter>) explicit(std::is_lvalue_reference_v<X>)
      Parameter(X&& initial)  // NOLINT(google-explicit-constructor,bugprone-forwarding-reference-overload)
      : Base(detail::unshared_value<Base>(std::forward<X>(initial))) {
    if (this->defined()) this->requires_grad_();
  }

  /// Frozen if `other` is, and with no gradient.
  // NOLINTNEXTLINE(google-explicit-constructor)
  explicit Parameter(const Parameter& other) : Base(detail::unshared(other, false)) {
    if (this->defined()) detail::ensure_leaf("Parameter", *this).active = other.requires_grad();
  }
  Parameter(Parameter&&) noexcept = default;
  Parameter& operator=(Parameter&& other) noexcept {
    if (this == &other) return *this;
    retire();
    Base::operator=(std::move(other));
    return *this;
  }
  ~Parameter() { retire(); }

  // The compiler shows these lines, so their comments are the messages.
  // clang-format off
  template <class = void>  // NOLINTNEXTLINE(google-explicit-constructor)
  Parameter(const Parameter&) = delete;  // samegrad: this would copy a Parameter; write auto& w, or sg::Tensor w for a handle
  Parameter& operator=(const Parameter&) = delete;  // samegrad: this would not tie weights; use one Parameter twice, or copy_ the values
  // clang-format on

 private:
  void retire() noexcept {
    if (this->defined() && handle_of(*this)->node) static_cast<detail::Leaf&>(*handle_of(*this)->node).retired = true;
  }
};

/// A tensor that its module saves but does not train. `P` is a precision policy or any dtype. It is copied and assigned
/// as a `Parameter` is.
template <class P, class D>
class Buffer : public Tensor<Weight<P>, D> {
  using Base = Tensor<Weight<P>, D>;

 public:
  static constexpr bool samegrad_is_parameter = false;

  /// Absent: `defined()` is false, and the module skips it.
  Buffer() = default;

  /// Takes the value of `initial`, off the tape.
  template <TensorLike X>
  requires(!std::same_as<std::remove_cvref_t<X>, Buffer>) explicit(std::is_lvalue_reference_v<X>)
      Buffer(X&& initial)  // NOLINT(google-explicit-constructor,bugprone-forwarding-reference-overload)
      : Base(detail::unshared_value<Base>(std::forward<X>(initial))) {}

  // NOLINTNEXTLINE(google-explicit-constructor)
  explicit Buffer(const Buffer& other) : Base(detail::unshared(other, false)) {}
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  ~Buffer() = default;

  // clang-format off
  template <class = void>  // NOLINTNEXTLINE(google-explicit-constructor)
  Buffer(const Buffer&) = delete;  // samegrad: this would copy a Buffer; write auto& b, or sg::Tensor b for a handle
  Buffer& operator=(const Buffer&) = delete;  // samegrad: this would not share a Buffer; use one twice, or copy_ the values
  // clang-format on
};

/// A member for a module whose `forward` depends on `train()` and `eval()`.
struct Mode {
  bool training = true;
};

}  // namespace nn
}  // namespace samegrad
