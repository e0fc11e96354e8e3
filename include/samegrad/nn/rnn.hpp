// Recurrent layers over whole sequences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/nn/rnn_cells.hpp"
#include "samegrad/ops/dropout.hpp"
#include "samegrad/ops/join.hpp"

namespace samegrad {
namespace nn {

struct RnnOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  /// Inputs and outputs are [batch, length, ...]. States are not affected.
  bool batch_first = false;
  /// Between layers, while training.
  double dropout = 0;
  bool bidirectional = false;
};

/// Use it as `LSTM`, `GRU` or `RNN`: `auto [output, state] = rnn(x)`, or `rnn(x, state)` to go on from a state.
/// `x` is [length, batch, input_size], the output [length, batch, directions * hidden_size], and each tensor of a state
/// [num_layers * directions, batch, hidden_size]. All may lack the batch. An LSTM's state is the pair (h, c).
template <class Recurrence, class P, class D>
class Recurrent final {
  using Value = Activation<P, D>;
  using Cell = RecurrentCell<Recurrence, P, D>;

 public:
  using State = typename Cell::State;
  static constexpr const char* samegrad_name = Recurrence::name;

  Recurrent(detail::Count input_size, detail::Count hidden_size, RnnOptions options = {}) : options_(options) {
    if (options.num_layers < 1 || options.num_layers > 1 << 16) {
      detail::fail(Recurrence::name, "num_layers must be from 1 to 65536, got ", options.num_layers);
    }
    detail::check_dropout_rate(Recurrence::name, options.dropout);
    for (std::int64_t i = 0; i < options.num_layers * directions(); ++i) {
      const std::int64_t inputs = i < directions() ? input_size.value : directions() * hidden_size.value;
      cells_.emplace_back(inputs, hidden_size, CellOptions{.bias = options.bias});
    }
  }

  Recurrent(const Recurrent&) = default;
  Recurrent(Recurrent&&) noexcept = default;
  Recurrent& operator=(Recurrent&&) noexcept = default;
  // clang-format off
  Recurrent& operator=(const Recurrent&) = delete;  // samegrad: this would not share a layer; move it, or assign a copy
  // clang-format on
  ~Recurrent() = default;

  std::pair<Value, State> forward(const Value& x, const State& state) const { return run(x, &state); }
  std::pair<Value, State> forward(const Value& x) const { return run(x, nullptr); }
  /// Lets a state be written in braces: `lstm(x, {h, c})`.
  std::pair<Value, State> operator()(const Value& x, const State& state) const {
    return detail::call_forward(*this, x, state);
  }

  /// The weights of one layer, and of its backward direction if that is 1.
  Cell& cell(std::int64_t layer, std::int64_t direction = 0) {
    if (layer < 0 || layer >= options_.num_layers || direction < 0 || direction >= directions()) {
      detail::fail(Recurrence::name, "there is no direction ", direction, " of layer ", layer, " in ", extra_repr());
    }
    return cells_[static_cast<std::size_t>(layer * directions() + direction)];
  }

  std::string extra_repr() const {
    return cells_.front().extra_repr() + detail::unless_usual("num_layers", options_.num_layers, 1) +
           detail::unless_usual("batch_first", options_.batch_first, false) +
           detail::unless_usual("dropout", options_.dropout, 0.0) +
           detail::unless_usual("bidirectional", options_.bidirectional, false);
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(detail::Inventory& out) const {
    for (std::int64_t i = 0; const Cell& each : cells_) {
      const std::string suffix = detail::text("_l", i / directions(), i % directions() == 1 ? "_reverse" : "");
      detail::collect(out, "weight_ih" + suffix, each.weight_ih);
      detail::collect(out, "weight_hh" + suffix, each.weight_hh);
      detail::collect(out, "bias_ih" + suffix, each.bias_ih);
      detail::collect(out, "bias_hh" + suffix, each.bias_hh);
      ++i;
    }
    detail::collect(out, "", mode_);
  }

 private:
  std::int64_t directions() const { return options_.bidirectional ? 2 : 1; }

  /// Returns the dimension of time.
  int check(const Shape& x, const State* state) const {
    const int time = options_.batch_first && x.rank() == 3 ? 1 : 0;
    const Cell& first = cells_.front();
    if (x.rank() < 2 || x.rank() > 3 || x.back() != first.input_size() || x[time] == 0) {
      detail::fail(Recurrence::name, "the input must be ",
                   options_.batch_first ? "[batch, length, " : "[length, batch, ", first.input_size(), "] or [length, ",
                   first.input_size(), "], with a length of at least 1; got ", x);
    }
    Shape shape{cells_.size(), first.hidden_size()};
    if (x.rank() == 3) shape.insert(1, x[1 - time]);
    if (state != nullptr) detail::check_state<Recurrence, Value>(*state, shape);
    return time;
  }

  /// Runs the next cell over `x`, appends its last state to `last`, and returns its outputs.
  Value run_cell(const Value& x, int time, const State* given, std::vector<State>& last) const {
    const std::int64_t number = std::ssize(last);
    const detail::Stepper<Recurrence, Value> stepper(cells_[last.size()]);
    std::vector<Value> steps = stepper.project(x).unbind(time);
    const auto first_part = [&](int i) { return Recurrence::part(*given, i)[number]; };
    State state = given ? Recurrence::template from_parts<Value>(first_part) : stepper.zeros(steps[0]);
    for (std::size_t t = 0; t < steps.size(); ++t) {
      Value& step = steps[number % directions() == 1 ? steps.size() - 1 - t : t];
      state = stepper.step(step, state);
      step = Recurrence::part(state, 0);
    }
    last.push_back(std::move(state));
    return stack(steps, time);
  }

  std::pair<Value, State> run(Value x, const State* given) const {
    const int time = check(x.shape(), given);
    std::vector<State> last;
    for (std::int64_t layer = 0; layer < options_.num_layers; ++layer) {
      if (layer > 0) x = dropout(x, options_.dropout, mode_.training);
      const Value ahead = run_cell(x, time, given, last);
      x = options_.bidirectional ? cat({ahead, run_cell(x, time, given, last)}, -1) : ahead;
    }
    return {x, Recurrence::template from_parts<Value>([&](int i) {
              std::vector<Value> parts;
              parts.reserve(last.size());
              for (const State& state : last) parts.push_back(Recurrence::part(state, i));
              return stack(parts);
            })};
  }

  std::vector<Cell> cells_;
  RnnOptions options_;
  Mode mode_;
};

template <class P, class D>
using LSTM = Recurrent<detail::LstmRecurrence, P, D>;
template <class P, class D>
using GRU = Recurrent<detail::GruRecurrence, P, D>;
template <class P, class D>
using RNN = Recurrent<detail::PlainRecurrence, P, D>;

}  // namespace nn

template <class Recurrence, class P, class D>
struct detail::DeclaredWeights<nn::Recurrent<Recurrence, P, D>> : std::type_identity<Tensor<Weight<P>, D>> {};

}  // namespace samegrad
