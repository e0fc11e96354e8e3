// The one pass that steps parameters (see `core/multi_tensor.hpp`): the gradient's transform, weight decay and an
// update rule, composed.
#pragma once

#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "samegrad/optim/gradient_kernels.hpp"

SG_DETAIL_BEGIN_CALLING_USER

namespace samegrad::detail {

/// A rule that gives a direction for a whole tensor, and takes the step's length from that direction's norm.
template <class Rule>
concept Layerwise = requires(const Rule& rule) {
  rule.length(1.0, 1.0, 1.0);
};

/// A layerwise rule that reworks its direction with tensor operations.
template <class Rule>
concept Refines = Rule::refines;

template <class Rule>
concept HasScalarState = requires {
  Rule::scalar_state;
};

template <class Rule>
inline constexpr int state_count = [] {
  if constexpr (requires { Rule::state; }) {
    return static_cast<int>(Rule::state.size());
  } else {
    return 0;
  }
}();

/// The state that goes through the pass, element by element. A rule with `state_shape` keeps its own.
template <class Rule>
inline constexpr int fused_states = requires {
  &Rule::state_shape;
}
? 0 : state_count<Rule>;

template <class Options>
concept HasMaximize = requires(Options options) {
  options.maximize;
};
template <class Options>
concept HasWeightDecay = requires(Options options) {
  options.weight_decay;
};
template <class Options>
concept HasDecoupling = requires(Options options) {
  options.decoupled_weight_decay;
};
template <class Rule>
concept DecaysItself = Rule::decays_itself;

template <class Rule>
inline constexpr bool is_library_rule = false;

/// The gradient transform: unscales, clips by norm, changes sign to maximise, and clips by value.
template <class W>
struct GradientTransform {
  Factor<W> factor;
  W limit;
  bool changes;

  template <class Options>
  SG_HOST_DEVICE GradientTransform(const Options& options, double by, double max_value)
      : factor(by), limit(W(max_value)) {
    if constexpr (HasMaximize<Options>) factor.fine = options.maximize ? -factor.fine : factor.fine;
    changes = by != 1 || factor.fine != 1 || max_value != unbounded<double>;
  }

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V operator()(const V& grad) const {
    return changes ? limited(factor.times(grad), limit) : grad;
  }
};

/// Either adds to the gradient or, if decoupled, shrinks the parameter.
template <class W>
struct WeightDecay {
  W added = 0;
  W lost = 0;
  /// A loss of only a few units in the last place would round the same way at every step, and often to nothing. This
  /// offset, in powers of two of the weight, runs evenly through one such unit, so that rounding is right on average.
  W dither = 0;

  template <class Rule>
  SG_HOST_DEVICE static WeightDecay of([[maybe_unused]] const typename Rule::Options& options,
                                       [[maybe_unused]] std::int64_t step) {
    if constexpr (!HasWeightDecay<typename Rule::Options> || DecaysItself<Rule>) {
      return {};
    } else {
      if constexpr (HasDecoupling<typename Rule::Options>) {
        if (options.decoupled_weight_decay) return decoupled(options.lr * options.weight_decay, step);
      }
      return {W(options.weight_decay), 0, 0};
    }
  }

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V shrunk(const V& weight) const {
    if (dither != 0) return weight - (lost * weight + dither * math::binade(weight));
    return lost != 0 ? weight - lost * weight : weight;
  }

 private:
  SG_HOST_DEVICE static WeightDecay decoupled(double share, std::int64_t step) {
    constexpr double unit = sizeof(W) == 4 ? 0x1p-23 : 0x1p-52;
    // Multiples of the golden ratio spread more evenly than those of any other number.
    const double phase = static_cast<double>(static_cast<std::uint64_t>(step) * 0x9E3779B97F4A7C15U >> 40) * 0x1p-24;
    return {0, W(share), W(share > 0 && share < 64 * unit ? (phase - 0.5) * unit : 0)};
  }
};

/// The start of every parameter's slot.
struct Counters {
  std::int64_t step;
  double scalar;  // the rule's, if it names a `scalar_state`
  Index elements;
  bool skipped;  // the latest step
};

/// A parameter's slot: its counters, and the coefficients of the current step.
template <class Rule, class W>
struct RuleSlot {
  Counters counters;
  GradientTransform<W> transform;
  WeightDecay<W> decay;
  Rule rule;
  W length;  // of a layerwise rule's step
};

// The operands are the weight, its gradient, the rule's state and perhaps one more. The weight of a 16-bit parameter is
// its float master copy, and the last operand then the parameter. Under a layerwise rule the last is the direction.

template <class Rule, class T, class = std::make_index_sequence<fused_states<Rule>>>
struct UpdateOperands;
template <class Rule, class T, std::size_t... k>
struct UpdateOperands<Rule, T, std::index_sequence<k...>> {
  template <std::size_t>
  using State = Wide<T>;
  using Last = std::conditional_t<Layerwise<Rule>, Wide<T>, T>;
  using type = std::conditional_t<Layerwise<Rule> || Half16<T>, Types<Wide<T>, T, State<k>..., Last>,
                                  Types<Wide<T>, T, State<k>...>>;
};

template <class Rule, class T>
struct UpdatePass {
  using W = Wide<T>;
  using Operands = typename UpdateOperands<Rule, T>::type;
  using Compute = W;
  static constexpr int last = Operands::size - 1;
  static constexpr unsigned written = Layerwise<Rule> ? ~3U : ~2U;
  static constexpr unsigned optional = requires { &Rule::uses; }
  ? ((1U << fused_states<Rule>)-1) << 2 : 0;
  static constexpr int totals = 0;
  static constexpr bool simd = !requires { &Rule::operator(); };  // a call operator that is no template takes scalars

  static constexpr bool calls_user = !is_library_rule<Rule>;

  struct Body : RuleSlot<Rule, W> {
    SG_HOST_DEVICE bool skips() const { return this->counters.skipped; }

    template <class V>
    SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* /*totals*/) const {
      V grad = this->transform(values[1]);
      if (this->decay.added != 0) grad += this->decay.added * values[0];
      if constexpr (Layerwise<Rule>) {
        values[last] = this->rule.direction(values[0], grad, values + 2);
      } else {
        values[0] = this->decay.shrunk(values[0]);
        this->rule(values[0], grad, values + 2);
        values[0] = flushed(values[0]);
        if constexpr (Half16<T>) values[last] = values[0];
      }
      flush(values + 2, std::make_index_sequence<fused_states<Rule>>{});
    }

    template <class V, std::size_t... k>
    SG_HOST_DEVICE SG_DETAIL_INLINE static void flush([[maybe_unused]] V* state, std::index_sequence<k...> /*all*/) {
      ((state[k] = flushed(state[k])), ...);
    }
  };

  const typename Rule::Options* options;
  const StepControl* control;  // null if the gradients were not measured
  double max_value;
  const volatile int* fault;  // `Runtime::fault_flag`

  SG_HOST_DEVICE void begin(void* memory) const {
    auto& slot = *static_cast<RuleSlot<Rule, W>*>(memory);
    slot.counters.skipped = (control != nullptr && control->skip) || is_raised(fault);
    if (slot.counters.skipped) return;
    const std::int64_t step = ++slot.counters.step;
    slot.transform = GradientTransform<W>(*options, control != nullptr ? control->factor : 1, max_value);
    slot.decay = WeightDecay<W>::template of<Rule>(*options, step);
    if constexpr (HasScalarState<Rule>) {
      new (&slot.rule) Rule(*options, step, slot.counters.scalar);
    } else {
      new (&slot.rule) Rule(*options, step);
    }
  }

  SG_HOST_DEVICE Body body(const void* slot) const { return {*static_cast<const RuleSlot<Rule, W>*>(slot)}; }
};

/// Rounds a master copy to 16 bits, and takes the parameter's value where that differs: someone has written to it.
template <class T>
struct MasterPass {
  using Operands = Types<float, T>;
  using Compute = float;
  static constexpr unsigned written = 1;
  static constexpr unsigned optional = 0;
  static constexpr int totals = 0;
  static constexpr bool simd = false;

  SG_HOST_DEVICE MasterPass body(const void* /*slot*/) const { return *this; }
  SG_HOST_DEVICE bool skips() const { return false; }
  SG_HOST_DEVICE void operator()(float* values, float* /*totals*/) const {
    if (static_cast<float>(static_cast<T>(values[0])) != values[1]) values[0] = values[1];
  }
};

// A layerwise rule takes two more passes, over the weight and the direction.

template <class Rule, class W>
struct LengthPass {
  using Operands = Types<W, W>;
  using Compute = W;
  static constexpr unsigned written = 0;
  static constexpr unsigned optional = 0;
  static constexpr int totals = 2;
  static constexpr bool simd = true;

  struct Body {
    bool skipped;

    SG_HOST_DEVICE bool skips() const { return skipped; }
    template <class V>
    SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* squares) const {
      squares[0] += values[0] * values[0];
      squares[1] += values[1] * values[1];
    }
  };

  SG_HOST_DEVICE Body body(const void* slot) const { return {static_cast<const Counters*>(slot)->skipped}; }
  SG_HOST_DEVICE double combine(double a, double b) const { return a + b; }
  SG_HOST_DEVICE void end(void* memory, const double* squares) const {
    auto& slot = *static_cast<RuleSlot<Rule, W>*>(memory);
    if (slot.counters.skipped) return;
    const auto count = static_cast<double>(slot.counters.elements);
    slot.length = W(slot.rule.length(math::sqrt(squares[0]), math::sqrt(squares[1]), count));
  }
};

/// The third operand is a 16-bit parameter, or null.
template <class Rule, class T>
struct MovePass {
  using W = Wide<T>;
  using Operands = Types<W, W, T>;
  using Compute = W;
  static constexpr unsigned written = 0b101;
  static constexpr unsigned optional = 0b100;
  static constexpr int totals = 0;
  static constexpr bool simd = true;

  struct Body {
    WeightDecay<W> decay;
    W length;
    bool skipped;

    SG_HOST_DEVICE bool skips() const { return skipped; }
    template <class V>
    SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* /*totals*/) const {
      values[2] = values[0] = flushed(decay.shrunk(values[0]) - length * values[1]);
    }
  };

  SG_HOST_DEVICE Body body(const void* memory) const {
    const auto& slot = *static_cast<const RuleSlot<Rule, W>*>(memory);
    return {slot.decay, slot.length, slot.counters.skipped};
  }
};

}  // namespace samegrad::detail

SG_DETAIL_END_CALLING_USER
