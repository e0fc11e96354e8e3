// The node of an operation whose backward is a function of the user's, on tensors.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "samegrad/tensor/tape/record.hpp"
#include "samegrad/tensor/tape/roots.hpp"

namespace samegrad::detail {

/// With one result, it is that result's node. With several, each has an `Output` that leads here.
template <class = void>
class CustomNode final : public Node {
 public:
  using Tensors = std::vector<AnyTensor>;
  using Function = std::function<Tensors(const Tensors& gradients, const Tensors& saved)>;

  static Tensors record(const char* op, const Tensors& results, const Tensors& inputs, const Tensors& saved,
                        Function backward, bool differentiable) {
    if (results.empty()) fail(op, "there must be at least one result");
    const std::vector<Borrowed<AnyTensor>> given(inputs.begin(), inputs.end());
    Ref<CustomNode> node;
    if (any_tracks(given)) {
      node = make_ref<CustomNode>(op, results, std::move(backward), differentiable);
      std::vector<Borrowed<Array>> arrays;
      for (const AnyTensor& x : saved) {
        arrays.emplace_back(array_or_none(x));
        node->note_source(x, results);
      }
      connect(*node, given, arrays);
    }
    Tensors out;
    for (const AnyTensor& result : results)
      out.emplace_back(array_of(result), node ? node->output(out.size()) : Ref<Node>{});
    if (Observer::any()) report(Op{op}, given, std::vector<Borrowed<AnyTensor>>(out.begin(), out.end()));
    return out;
  }

  CustomNode(const char* op, const Tensors& results, Function function, bool differentiable)
      : Node(op, results.size() == 1 ? array_of(results[0]) : token_like(carrier(results))),
        function_(std::move(function)),
        differentiable_(differentiable) {
    for (const AnyTensor& result : results) forms_.push_back(array_of(result));
    if (results.size() > 1) reach = Reach::moved;
  }

  void backward(Backward& pass) override {
    const Tensors gradients = call(pass, AnyTensor(pass.grad()), false);
    for (std::size_t i = 0; i < gradients.size(); ++i) pass.send(i, array_or_none(gradients[i]));
  }

  void vjp(Vjp& pass) override {
    if (!differentiable_) {
      fail(name, "this custom_op has no rule for higher derivatives or forward mode; if its backward is made of ",
           "operations on its inputs and results, give it {.differentiable = true}");
    }
    const Tensors gradients = call(pass, pass.grad(), true);
    for (std::size_t i = 0; i < gradients.size(); ++i) pass.send(i, gradients[i]);
  }

 private:
  /// The gradients of the results, in one pass.
  struct Arrived final : Counted {
    std::vector<Tensors> terms;
  };

  struct Output : Op {
    static constexpr Node::Reach reach = Node::Reach::moved;
    std::size_t number;

    void leave(Walk& pass, AnyTensor gradient) const {
      Ref<Counted>& mailbox = pass.mailbox(*pass.node().edges[0]);
      if (!mailbox) mailbox = make_ref<Arrived>();
      std::vector<Tensors>& terms = static_cast<Arrived&>(*mailbox).terms;
      terms.resize(std::max(terms.size(), number + 1));
      terms[number].push_back(std::move(gradient));
    }
    void backward(Backward& pass) const {
      leave(pass, AnyTensor(pass.grad()));
      pass.send(0, token_like(pass.form(0)));
    }
    void vjp(Vjp& pass) const {
      leave(pass, pass.grad());
      pass.send(0, AnyTensor(token_like(pass.form(0))));
    }
  };

  struct Add : Op {
    void backward(Backward& pass) const {
      for (const std::size_t i : {0U, 1U}) pass.send(i, pass.grad());
    }
    void vjp(Vjp& pass) const {
      for (const std::size_t i : {0U, 1U}) pass.send(i, pass.grad());
    }
  };

  /// What a saved tensor is to a recorded backward: a result, which would keep this node alive, or any other.
  struct Source {
    std::size_t result;
    Ref<Node> node;
  };

  static const Array& carrier(const Tensors& results) {
    for (const AnyTensor& result : results) {
      if (is_floating(array_of(result).kind->dtype)) return array_of(result);
    }
    return array_of(results[0]);
  }

  void note_source(const AnyTensor& x, const Tensors& results) {
    std::size_t result = 0;
    while (result < results.size() && handle_of(results[result]) != handle_of(x)) ++result;
    const bool keeps = differentiable_ && result == results.size() && tracks(x);
    sources_.push_back({result, keeps ? variable_of(x).node : Ref<Node>{}});
  }

  Ref<Node> output(std::size_t number) {
    if (!is_floating(forms_[number].kind->dtype)) return {};
    if (forms_.size() == 1) return Ref<Node>::share(this);
    Ref<Node> node = make_ref<OpNode<Output>>(Output{{name}, number}, forms_[number]);
    node->edges.push_back(Ref<Node>::share(this));
    return node;
  }

  /// In memory of its own, since the user may write to it.
  AnyTensor total_of(const Tensors& terms, const Form& of) const {
    if (!is_floating(of.kind->dtype)) return {};
    if (terms.empty()) return AnyTensor(zeros_like_form(of, of.order()));
    AnyTensor total = detail::record(PassesGradient<>{{name}}, copy_of(array_of(terms[0]), of.order()), {terms[0]});
    for (std::size_t i = 1; i < terms.size(); ++i) {
      const Array sum = new_like(of, of.kind, of.order());
      add_into(sum, array_of(total), array_of(terms[i]));
      total = detail::record(Add{{name}}, sum, {total, terms[i]});
    }
    return total;
  }

  Tensors call(Walk& pass, const AnyTensor& gradient, bool recorded) {
    std::vector<Tensors> terms{{gradient}};
    if (forms_.size() > 1) terms = std::move(static_cast<Arrived&>(*pass.mailbox(*this)).terms);
    terms.resize(forms_.size());
    Tensors given;
    for (const Form& of : forms_) given.push_back(total_of(terms[given.size()], of));
    Tensors kept;
    for (const auto& [result, node] : sources_) {
      const Array& a = saved(kept.size());
      const Ref<Node> source = !recorded ? Ref<Node>{} : result < forms_.size() ? output(result) : node;
      kept.push_back(a.defined() ? AnyTensor(a, source) : AnyTensor());
    }

    Tensors gradients = function_(given, kept);
    if (gradients.size() != edges.size()) {
      fail(name, "backward returned ", gradients.size(), " gradients for ", edges.size(), " inputs");
    }
    for (std::size_t i = 0; i < edges.size(); ++i) {
      if (!pass.needs(i) || !handle_of(gradients[i])) continue;
      const Array& a = array_of(gradients[i]);
      if (a.shape != pass.form(i).shape) {
        fail(name, "backward returned the shape ", a.shape, " for input ", i, " of shape ", pass.form(i).shape);
      }
      check_same_device(name, pass.form(i), a);
    }
    return gradients;
  }

  Function function_;
  bool differentiable_;
  std::vector<Form> forms_;
  std::vector<Source> sources_;
};

}  // namespace samegrad::detail
