// A layer whose type is chosen at run time.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "samegrad/nn/module.hpp"

namespace samegrad::nn {

template <class P, class D>
class Sequential;
template <class P, class D>
class SequentialSlice;

/// Owns any module that maps one `Activation<P, D>` to another, or that maps indices to one as `Embedding` does. Like
/// every module it is a value: it is made from a copy of a layer, unless the layer is moved in.
template <class P, class D>
class AnyLayer final {
  using Value = Activation<P, D>;
  using Indices = Tensor<std::int64_t, D>;

 public:
  template <Module M>
  requires(!std::same_as<M, AnyLayer>) AnyLayer(M layer)  // NOLINT(google-explicit-constructor)
      : held_(detail::make_ref<Holder<M>>(std::move(layer))) {}
  AnyLayer(const SequentialSlice<P, D>& layers)  // NOLINT(google-explicit-constructor)
      : AnyLayer(Sequential<P, D>(layers)) {}

  AnyLayer(const AnyLayer& other) : held_(other.held().clone()) {}
  AnyLayer(AnyLayer&&) noexcept = default;
  AnyLayer& operator=(AnyLayer&&) noexcept = default;
  // clang-format off
  AnyLayer& operator=(const AnyLayer&) = delete;  // samegrad: this would not share a layer; move it, or assign a copy
  // clang-format on
  ~AnyLayer() = default;

  /// Each throws if the layer takes the other kind of input.
  Value forward(const Value& x) const { return held().forward(x); }
  Value forward(const Indices& indices) const { return held().forward(indices); }

  template <Module M>
  bool is() const {
    return dynamic_cast<Holder<M>*>(&held()) != nullptr;
  }

  /// The layer itself, as in `layers[0].as<Linear<P, D>>().weight`. Throws unless it `is<M>()`.
  template <Module M>
  M& as() {
    return typed<M>();
  }
  template <Module M>
  const M& as() const {
    return typed<M>();
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(detail::Inventory& out) const { held().collect(out, ""); }

 private:
  friend Sequential<P, D>;

  struct Held : detail::Counted {
    virtual detail::Ref<Held> clone() const = 0;
    virtual Value forward(const Value& x) = 0;
    virtual Value forward(const Indices& indices) = 0;
    virtual void collect(detail::Inventory& out, std::string_view name) const = 0;
    virtual const char* signature() const = 0;
  };

  template <class M>
  struct Holder final : Held {
    using Weights = detail::WeightsOf<true, M>;
    static_assert(detail::holds<(std::is_void_v<Weights> || std::same_as<Weights, Tensor<Weight<P>, D>>)>,
                  "samegrad: a layer must have the precision and the kind of device of its container");
    // A `forward` that is a template is never asked about indices, which it might claim to take and then refuse.
    static constexpr bool takes_values = requires(M & m, const Value& x) { m.forward(x); };
    static constexpr bool takes_indices = !takes_values || std::same_as<M, Sequential<P, D>>;

    M layer;

    explicit Holder(M&& from) : layer(std::move(from)) {}
    detail::Ref<Held> clone() const override { return detail::make_ref<Holder>(M(layer)); }
    Value forward(const Value& x) override { return call(x); }
    Value forward(const Indices& indices) override { return call(indices); }
    void collect(detail::Inventory& out, std::string_view name) const override { detail::collect(out, name, layer); }
    const char* signature() const override { return detail::signature_naming<M>(); }

    template <class X>
    Value call(const X& x) {
      if constexpr (std::same_as<X, Value> ? takes_values : takes_indices) {
        return layer(x);
      } else {
        detail::fail(detail::class_name(signature()), "this layer does not take a tensor of ",
                     dtype_of<detail::ElementOf<X>>);
      }
    }
  };

  explicit AnyLayer(detail::Ref<Held> shared) : held_(std::move(shared)) {}

  Held& held() const {
    if (!held_) detail::fail("AnyLayer", "this layer was moved from");
    return *held_;
  }

  template <class M>
  M& typed() const {
    if (!is<M>()) {
      detail::fail("as", "the layer is a ", detail::class_name(held().signature()), ", not the ",
                   detail::class_name(detail::signature_naming<M>()), " that was asked for");
    }
    return static_cast<Holder<M>&>(held()).layer;
  }

  detail::Ref<Held> held_;  // shared only with a `SequentialSlice`
};

}  // namespace samegrad::nn
