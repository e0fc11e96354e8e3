// A backward pass that is itself recorded: it runs each operation's derivative rule, on tensors.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "samegrad/derivatives/evaluate.hpp"
#include "samegrad/derivatives/transposes.hpp"

namespace samegrad::detail {

template <class D>
class GraphPass final : public Vjp {
 public:
  /// The gradients of `targets`, undefined where none arrives. With no targets, it adds to those of the leaves.
  static std::vector<AnyTensor> run(Node& root, const AnyTensor& seed, List<Node*> targets, bool retain_graph) {
    GraphPass pass(root);
    if (!targets.empty()) pass.aim_at(targets, false);
    pass.check_nodes();
    const EnableGrad recording;
    pass.receive(0, seed);
    pass.schedule_.for_each([&](std::size_t number) { pass.visit(number, retain_graph); });
    std::vector<AnyTensor> gradients;
    for (const Node* target : targets) {
      gradients.push_back(pass.schedule_.contains(target) ? pass.slots_[pass.schedule_.number_of(target)].captured
                                                          : AnyTensor());
    }
    return gradients;
  }

  void send(std::size_t i, const AnyTensor& gradient) override {
    if (handle_of(gradient)) send(i, Lazy(gradient));
  }

  void send(std::size_t i, const Lazy& gradient) override {
    if (!needs(i)) return;
    const Shape& shape = form(i).shape;
    const bool fits = broadcast_shapes(node_->name, shape_of(gradient.term()), shape) == shape;
    receive(schedule_.number_of(node_->edges[i].get()), fits ? gradient : summed(gradient, shape, form(i)));
  }

  AnyTensor evaluate(const Lazy& x) override { return Evaluator<D>(node_->form)(x); }
  AnyTensor sum_to(const Lazy& x, const Shape& shape) override { return summed(x, shape, node_->form); }

  Lazy gradient_of(Function function, int k, const Lazy& g, const Lazy& a, const Lazy& b, const Lazy& c) override {
    return Differentiation<>::gradient(function, k, g, {}, a, b, c);
  }

  void linear() override {
    if (!needs(0)) return;
    const auto origin = Ref<LinearNode>::share(static_cast<LinearNode*>(node_));
    const Array result = completed(origin->transpose(array_of(grad_), form(0), origin->operand()), form(0).kind);
    send(0, record(Transposed{{origin->name}, origin}, result, {grad_}, {origin->operand()}));
  }

  void bilinear() override {
    for (const std::size_t i : {0U, 1U}) {
      if (!needs(i)) continue;
      const FactorGradient op{{node_->name}, Ref<BilinearNode>::share(static_cast<BilinearNode*>(node_)), i == 0};
      const AnyTensor other = input(1 - i, 1 - i);
      const Array& g = array_of(grad_);
      send(i, record(op, completed(op.product(g, array_of(other), form(i)), form(i).kind), {grad_, other},
                     {only_if(tracks(other), g), only_if(tracks(grad_), array_of(other))}));
    }
  }

  void fused(const Program& program, const void* constants, unsigned read) override {
    if (program.from_result) {
      const Lazy y = output(0);
      const Lazy gradient = Differentiation<>::gradient(program.tree->function, 0, grad_, y, y, y, y);
      for (std::size_t i = 0; i < program.inputs; ++i) send(i, gradient);
      return;
    }
    std::vector<Lazy> inputs;
    for (std::size_t i = 0, place = 0; i < program.inputs; ++i) {
      inputs.emplace_back((read >> i & 1U) != 0 ? input(i, place++) : AnyTensor());
    }
    TreeReader reader{program, program.tree, static_cast<const std::byte*>(constants)};
    reader.read();
    const auto all = Differentiation<>::gradients(reader.steps, inputs, grad_, [&](std::size_t i) { return needs(i); });
    for (std::size_t i = 0; i < program.inputs; ++i) send(i, all[i]);
  }

 private:
  /// A node's gradient so far. Its terms wait, so that they are computed and added in one kernel.
  struct Slot {
    std::optional<Lazy> sum;
    int waiting = 0;
    AnyTensor captured;
  };

  struct TreeReader {
    const Program& program;
    const TreeNode* next;
    const std::byte* constants;
    int inputs = 0;
    std::vector<FormulaStep> steps{};

    int read() {
      const TreeNode& node = *next++;
      FormulaStep step{node.function, {-1, -1, -1}, node.function == Function::user ? -1.0 : 0.0, node.user};
      if (node.function == Function::input) step.arguments[0] = inputs++;
      if (node.function == Function::constant) step.number = next_constant(program, constants);
      for (int k = 0; k < node.arity; ++k) step.arguments[static_cast<std::size_t>(k)] = read();
      steps.push_back(step);
      return static_cast<int>(steps.size()) - 1;
    }
  };

  explicit GraphPass(Node& root) : Vjp(root), slots_(schedule_.size()) {}

  /// A tensor is never partial.
  static Array completed(Array a, const Kind* kind) {
    return narrowed_to(kind, a.is_partial() ? all_reduced("backward", std::move(a)) : std::move(a));
  }

  static AnyTensor summed(const Lazy& x, const Shape& shape, const Form& context) {
    const AnyTensor terms = Evaluator<D>(context)(x, shape);
    const Array& a = array_of(terms);
    return a.shape == shape ? terms
                            : record(SumTo{{"sum"}}, completed(detail::sum_to("sum", a, shape), a.kind), {terms});
  }

  /// In the shape, dtype and placement of `form`.
  static AnyTensor conformed(const Lazy& sum, const Form& form) {
    AnyTensor x = sum.term().tensor;
    if (!handle_of(x) || array_of(x).kind->dtype != form.kind->dtype || array_of(x).shape != form.shape) {
      x = Evaluator<D>::rounded(Evaluator<D>(form)(sum, form.shape), form.kind);
    }
    const Array& a = array_of(x);
    if (a.axis == form.axis && (a.is_whole() || a.partition->matches(*form.partition))) return x;
    return record(PassesGradient<>{{"backward"}}, placed_as("backward", a, form), {x});
  }

  void receive(std::size_t number, const Lazy& term) {
    constexpr int most_waiting = 4;
    Slot& slot = slots_[number];
    slot.sum = slot.sum ? *slot.sum + term : term;
    if (++slot.waiting % most_waiting == 0) slot.sum = Evaluator<D>(schedule_.node(number).form)(*slot.sum);
  }

  void visit(std::size_t number, bool retain_graph) {
    Node& node = schedule_.node(number);
    Slot& slot = slots_[number];
    const OpScope scope(node.name, true);
    AnyTensor gradient = slot.sum ? conformed(*std::exchange(slot.sum, std::nullopt), node.form) : AnyTensor();
    if (handle_of(gradient) && node.hooks) gradient = node.hooks->run(node, gradient, !has_targets());
    if (is_target(number)) slot.captured = gradient;
    if (!goes_through(number)) return;
    const std::lock_guard lock(node.mutex);
    if (node.is_leaf) return deliver(static_cast<Leaf&>(node), gradient);
    if (handle_of(gradient)) {
      node.begin_use();
      node_ = &node;
      grad_ = std::move(gradient);
      node.vjp(*this);
      grad_ = {};
    }
    node.end_use(retain_graph);
  }

  void deliver(Leaf& leaf, AnyTensor gradient) const {
    if (!leaf.active || !handle_of(gradient)) return;
    leaf.begin_delivery(loss_scale);
    if (leaf.gradient()) gradient = conformed(Lazy(AnyTensor(leaf.gradient())) + gradient, leaf.form);
    leaf.replace_gradient(handle_of(clone_in_order("backward", gradient, leaf.order)));
  }

  std::vector<Slot> slots_;
};

template <class D>
SG_DETAIL_OUTLINE std::vector<AnyTensor> run_graph_pass(Node& root, const AnyTensor& seed, List<Node*> targets,
                                                        bool retain_graph) {
  return GraphPass<D>::run(root, seed, targets, retain_graph);
}

}  // namespace samegrad::detail
