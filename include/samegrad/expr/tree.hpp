// An elementwise expression as an empty type, and the forward and backward functors that are derived from it.
//
// A tree numbers its inputs and its constants from left to right, and its nodes with each before its children. Sets of
// inputs are bit masks. `forward` stores every node's value in `v`, for `backward` to read; all indices are constants,
// so `v` ends up in registers and what nothing reads is never computed.
#pragma once

#include <cstddef>
#include <utility>

#include "samegrad/core/elementwise.hpp"
#include "samegrad/core/formula.hpp"

namespace samegrad::detail {

/// What the tree needs to know about a function's derivative with respect to one argument.
struct Slope {
  static constexpr unsigned reads_result = 8;

  unsigned reads = 0;   // bit k: argument k
  bool scales = false;  // it multiplies the incoming gradient, and so could turn a zero into NaN
  bool is_identity = false;
};

/// A tree as data: its nodes, each before its arguments.
struct TreeNode {
  Function function;
  int arity;
  const UserKernel* user;
};

template <class... A, class... B, class... C>
Types<A..., B..., C...> joined(Types<A...>, Types<B...>, Types<C...>);

/// An argument that a function does not have.
struct Absent {
  using Inputs = Types<>;
  using Shallow = Absent;
  static constexpr int inputs = 0, constants = 0, nodes = 0;
  static constexpr unsigned differentiable = 0, passes = 0;

  static constexpr unsigned reads(unsigned /*wanted*/) { return 0; }
  template <class W, class D>
  static constexpr void list(TreeNode* /*out*/) {}
};

/// A number.
struct Constant : Absent {
  using Shallow = Constant;
  static constexpr int constants = 1, nodes = 1;

  template <class W, class D>
  static constexpr void list(TreeNode* out) {
    *out = {Function::constant, 0, nullptr};
  }

  template <int i, int c, int n, class V, class C>
  SG_HOST_DEVICE SG_DETAIL_INLINE static void forward(const V* /*in*/, const C* constant, V* v) {
    v[n] = splat<V>(constant[c]);
  }
};

/// A tensor of dtype `T`.
template <class T>
struct Input : Absent {
  using Inputs = Types<T>;
  using Shallow = Input;
  static constexpr int inputs = 1, nodes = 1;
  static constexpr unsigned differentiable = Floating<T> ? 1 : 0, passes = differentiable;

  template <class W, class D>
  static constexpr void list(TreeNode* out) {
    *out = {Function::input, 0, nullptr};
  }

  template <int i, int c, int n, class V, class C>
  SG_HOST_DEVICE SG_DETAIL_INLINE static void forward(const V* in, const C* /*constant*/, V* v) {
    v[n] = in[i];
  }
  template <int i, int n, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static void backward(const V* /*v*/, const V& g, V* out) {
    out[i] = g;
  }
};

/// The gradient of argument k of `F`. An incoming zero gives zero, so that a branch not taken cannot make NaN.
/// That test is not part of the function, and must not be differentiated: see `derivatives/functions.hpp`.
template <class F, int k, class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V chain(const V& g, const V& y, const V& a, const V& b, const V& c) {
  const V gradient = F::template gradient<k>(g, y, a, b, c);
  if constexpr (F::template scales<k>) {
    return g == 0 ? g : gradient;
  } else {
    return gradient;
  }
}

/// The scalar function `F` of up to three subtrees, with a result of dtype `T`.
template <class F, class T, class A, class B = Absent, class C = Absent>
struct Apply {
  using Outermost = F;
  using Result = T;
  using Inputs = decltype(joined(typename A::Inputs{}, typename B::Inputs{}, typename C::Inputs{}));
  /// What stands for this tree once it has been evaluated.
  using Shallow = Input<T>;

  static constexpr int inputs = A::inputs + B::inputs + C::inputs;
  static constexpr int constants = A::constants + B::constants + C::constants;
  static constexpr int nodes = 1 + A::nodes + B::nodes + C::nodes;

  static constexpr unsigned merged(unsigned a, unsigned b, unsigned c) {
    return Floating<T> ? a | b << A::inputs | c << (A::inputs + B::inputs) : 0;
  }
  /// The inputs that can get a gradient, and those whose gradient is the result's own.
  static constexpr unsigned differentiable = merged(A::differentiable, B::differentiable, C::differentiable);
  static constexpr unsigned passes =
      merged(F::slopes[0].is_identity ? A::passes : 0, F::slopes[1].is_identity ? B::passes : 0,
             F::slopes[2].is_identity ? C::passes : 0);
  /// All inputs get one gradient, which the result alone determines, as in relu(a + b).
  static constexpr bool needs_only_result =
      B::nodes == 0 && F::slopes[0].reads == Slope::reads_result && A::passes == A::differentiable;

  /// The inputs whose values the gradients of the `wanted` ones depend on.
  static constexpr unsigned reads(unsigned wanted) {
    const unsigned of[] = {merged((1U << A::inputs) - 1, 0, 0), merged(0, (1U << B::inputs) - 1, 0),
                           merged(0, 0, (1U << C::inputs) - 1)};
    unsigned used = 0;
    for (int k = 0; k < 3; ++k) used |= (wanted & differentiable & of[k]) != 0 ? F::slopes[k].reads : 0;
    unsigned read =
        merged(A::reads(wanted), B::reads(wanted >> A::inputs), C::reads(wanted >> (A::inputs + B::inputs)));
    for (int k = 0; k < 3; ++k) read |= (used & (1U << k | Slope::reads_result)) != 0 ? of[k] : 0;
    return read;
  }

  // Where the arguments' values are, from this node's. An absent one repeats the first.
  static constexpr int second = B::nodes > 0 ? 1 + A::nodes : 1;
  static constexpr int third = C::nodes > 0 ? 1 + A::nodes + B::nodes : 1;

  template <class W, class D>
  static constexpr void list(TreeNode* out) {
    *out = {F::id, 1 + (B::nodes > 0) + (C::nodes > 0), nullptr};
    if constexpr (F::id == Function::user) out->user = &F::template Kernel<W, D>::value;
    A::template list<W, D>(out + 1);
    B::template list<W, D>(out + second);
    C::template list<W, D>(out + third);
  }

  template <int i, int c, int n, class V, class S>
  SG_HOST_DEVICE SG_DETAIL_INLINE static void forward(const V* in, const S* constant, V* v) {
    A::template forward<i, c, n + 1>(in, constant, v);
    if constexpr (B::nodes > 0) B::template forward<i + A::inputs, c + A::constants, n + second>(in, constant, v);
    if constexpr (C::nodes > 0) {
      C::template forward<i + inputs - C::inputs, c + constants - C::constants, n + third>(in, constant, v);
    }
    v[n] = F::value(v[n + 1], v[n + second], v[n + third]);
  }

  template <int i, int n, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static void backward(const V* v, const V& g, V* out) {
    const V y = v[n];
    const V a = v[n + 1];
    const V b = v[n + second];
    const V c = v[n + third];
    if constexpr (A::differentiable != 0) A::template backward<i, n + 1>(v, chain<F, 0>(g, y, a, b, c), out);
    if constexpr (B::differentiable != 0) {
      B::template backward<i + A::inputs, n + second>(v, chain<F, 1>(g, y, a, b, c), out);
    }
    if constexpr (C::differentiable != 0) {
      C::template backward<i + inputs - C::inputs, n + third>(v, chain<F, 2>(g, y, a, b, c), out);
    }
  }
};

template <class Tree, class C>
struct ForwardFunctor {
  using Compute = C;
  using Inputs = typename Tree::Inputs;
  using Outputs = Types<typename Tree::Result>;
  static constexpr bool simd = Floating<C>;

  C constants[Tree::constants + 1];

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(const V* in, V* out) const {
    V v[Tree::nodes];
    Tree::template forward<0, 0, 0>(in, constants, v);
    out[0] = v[0];
  }
};

template <class T, class Ignored>
using Repeat = T;
template <class T, class... Ignored>
Types<Repeat<T, Ignored>...> one_for_each(Types<Ignored...>);

/// From the result's gradient and the inputs to each input's gradient.
template <class Tree, class C>
struct BackwardFunctor {
  using Compute = C;
  using Inputs = decltype(joined(Types<typename Tree::Result>{}, typename Tree::Inputs{}, Types<>{}));
  using Outputs = decltype(one_for_each<typename Tree::Result>(typename Tree::Inputs{}));
  static constexpr bool simd = true;

  C constants[Tree::constants + 1];

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(const V* in, V* out) const {
    V v[Tree::nodes];
    Tree::template forward<0, 0, 0>(in + 1, constants, v);
    clear<Tree::inputs - 1>(out);
    Tree::template backward<0, 0>(v, in[0], out);
  }

  template <int i, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static void clear(V* out) {
    out[i] = V{};
    if constexpr (i > 0) clear<i - 1>(out);
  }
};

/// From the result's gradient and the result to the one gradient of a tree that `needs_only_result`.
template <class F, class T>
struct BackwardFromResultFunctor {
  using Compute = Wide<T>;
  using Inputs = Types<T, T>;
  using Outputs = Types<T>;
  static constexpr bool simd = true;

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(const V* in, V* out) const {
    out[0] = chain<F, 0>(in[0], in[1], in[1], in[1], in[1]);
  }
};

}  // namespace samegrad::detail
