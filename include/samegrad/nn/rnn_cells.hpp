// One time step of an LSTM, a GRU or a plain RNN.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "samegrad/expr/activations.hpp"
#include "samegrad/expr/functions.hpp"
#include "samegrad/expr/operators.hpp"
#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/linear.hpp"

namespace samegrad {
namespace nn {

struct CellOptions {
  bool bias = true;
};

}  // namespace nn

namespace detail {

// A recurrence turns the gates' inputs from x and from h, each [..., gates * hidden], into the next state.

/// Hochreiter and Schmidhuber (1997). The gates are input, forget, cell and output, and the state is (h, c).
struct LstmRecurrence {
  static constexpr const char* name = "LSTM";
  static constexpr const char* cell_name = "LSTMCell";
  static constexpr Index gates = 4;
  template <class X>
  using State = std::pair<X, X>;

  /// The state whose part i is `make(i)`.
  template <class X, class Make>
  static State<X> from_parts(Make make) {
    return {make(0), make(1)};
  }
  template <class X>
  static const X& part(const State<X>& state, int i) {
    return i == 0 ? state.first : state.second;
  }

  template <class X>
  static State<X> step(const X& from_input, const X& from_hidden, const State<X>& state) {
    const auto gate = X(from_input + from_hidden).chunk(gates, -1);
    const X c = sigmoid(gate[1]) * state.second + sigmoid(gate[0]) * tanh(gate[2]);
    return {sigmoid(gate[3]) * tanh(c), c};
  }
};

/// For a recurrence whose state is h alone.
struct SingleState {
  template <class X>
  using State = X;

  template <class X, class Make>
  static X from_parts(Make make) {
    return make(0);
  }
  template <class X>
  static const X& part(const X& state, int /*i*/) {
    return state;
  }
};

/// Elman (1990), with tanh.
struct PlainRecurrence : SingleState {
  static constexpr const char* name = "RNN";
  static constexpr const char* cell_name = "RNNCell";
  static constexpr Index gates = 1;

  template <class X>
  static X step(const X& from_input, const X& from_hidden, const X& /*state*/) {
    return tanh(from_input + from_hidden);
  }
};

/// Cho and others (2014), in cuDNN's and PyTorch's form. The gates are reset, update and new.
struct GruRecurrence : SingleState {
  static constexpr const char* name = "GRU";
  static constexpr const char* cell_name = "GRUCell";
  static constexpr Index gates = 3;

  template <class X>
  static X step(const X& from_input, const X& from_hidden, const X& state) {
    const auto x = from_input.chunk(gates, -1);
    const auto h = from_hidden.chunk(gates, -1);
    const X fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
    return fresh + sigmoid(x[1] + h[1]) * (state - fresh);
  }
};

template <class Recurrence, class X>
void check_state(const typename Recurrence::template State<X>& state, const Shape& shape) {
  for (const int i : {0, 1}) {
    const Shape given = Recurrence::part(state, i).shape();
    if (given != shape) fail(Recurrence::name, "the state must have the shape ", shape, ", got ", given);
  }
}

/// A cell's weights in the dtype of `X`, converted once for all the steps of a sequence.
template <class Recurrence, class X>
class Stepper {
 public:
  using State = typename Recurrence::template State<X>;

  template <class Cell>
  explicit Stepper(const Cell& cell)
      : weight_ih_(cast<ElementOf<X>>(cell.weight_ih)),
        weight_hh_(cast<ElementOf<X>>(cell.weight_hh)),
        bias_ih_(cast_if_present<ElementOf<X>>(cell.bias_ih)),
        bias_hh_(cast_if_present<ElementOf<X>>(cell.bias_hh)) {}

  /// The inputs' part of the gates, which needs no earlier step.
  X project(const X& x) const { return linear(x, weight_ih_, bias_ih_); }

  /// A first state, split as the gates of one step are.
  State zeros(const X& gates) const {
    const X none = zeros_like(gates.detach().narrow(-1, 0, weight_hh_.size(1)));
    return Recurrence::template from_parts<X>([&](int /*i*/) -> X { return none; });
  }

  State step(const X& gates, const State& state) const {
    return Recurrence::step(gates, linear(Recurrence::part(state, 0), weight_hh_, bias_hh_), state);
  }

 private:
  X weight_ih_;
  X weight_hh_;
  X bias_ih_;
  X bias_hh_;
};

}  // namespace detail

namespace nn {

/// Use it as `LSTMCell`, `GRUCell` or `RNNCell`. It maps an input [batch, input_size] or [input_size], and a state that
/// is zeros unless given, to the next state. Each tensor of a state is [batch, hidden_size] or [hidden_size].
template <class Recurrence, class P, class D>
struct RecurrentCell final {
  using Value = Activation<P, D>;
  using State = typename Recurrence::template State<Value>;

  static constexpr const char* samegrad_name = Recurrence::cell_name;

  Parameter<P, D> weight_ih;
  Parameter<P, D> weight_hh;
  Parameter<P, D> bias_ih;
  Parameter<P, D> bias_hh;
  SG_MODULE(weight_ih, weight_hh, bias_ih, bias_hh)

  RecurrentCell(detail::Count input_size, detail::Count hidden_size, CellOptions options = {}) {
    const std::int64_t hidden = hidden_size.value;
    if (input_size.value < 1 || hidden < 1) {
      detail::fail(Recurrence::name, "the sizes must be positive, got ", input_size.value, " and ", hidden);
    }
    detail::check_shape(Recurrence::name, {Recurrence::gates, hidden});
    const std::int64_t rows = Recurrence::gates * hidden;
    weight_ih = detail::new_parameter<P, D>(Recurrence::name, {rows, input_size.value});
    weight_hh = detail::new_parameter<P, D>(Recurrence::name, {rows, hidden});
    bias_ih = detail::new_parameter<P, D>(Recurrence::name, {rows}, options.bias);
    bias_hh = detail::new_parameter<P, D>(Recurrence::name, {rows}, options.bias);
    reset_parameters();
  }

  /// All uniform within one over the root of the hidden size.
  void reset_parameters() {
    const double bound = 1 / std::sqrt(static_cast<double>(hidden_size()));
    for (const Parameter<P, D>* each : {&weight_ih, &weight_hh, &bias_ih, &bias_hh}) {
      if (each->defined()) init::uniform_(*each, -bound, bound);
    }
  }

  std::int64_t input_size() const { return weight_ih.size(1); }
  std::int64_t hidden_size() const { return weight_hh.size(1); }

  State forward(const Value& x, const State& state) const { return run(x, &state); }
  State forward(const Value& x) const { return run(x, nullptr); }
  /// Lets a state be written in braces: `cell(x, {h, c})`.
  State operator()(const Value& x, const State& state) const { return detail::call_forward(*this, x, state); }

  std::string extra_repr() const {
    return detail::text(input_size(), ", ", hidden_size(), detail::unless_usual("bias", bias_ih.defined(), true));
  }

 private:
  State run(const Value& x, const State* given) const {
    if (x.dim() < 1 || x.dim() > 2 || x.size(-1) != input_size()) {
      detail::fail(Recurrence::name, "the input must be [batch, ", input_size(), "] or [", input_size(), "], got ",
                   x.shape());
    }
    if (given)
      detail::check_state<Recurrence, Value>(*given,
                                             detail::with_extent(x.shape(), x.shape().rank() - 1, hidden_size()));
    const detail::Stepper<Recurrence, Value> stepper(*this);
    const Value gates = stepper.project(x);
    return stepper.step(gates, given ? *given : stepper.zeros(gates));
  }
};

template <class P, class D>
using LSTMCell = RecurrentCell<detail::LstmRecurrence, P, D>;
template <class P, class D>
using GRUCell = RecurrentCell<detail::GruRecurrence, P, D>;
template <class P, class D>
using RNNCell = RecurrentCell<detail::PlainRecurrence, P, D>;

}  // namespace nn
}  // namespace samegrad
