// Turns the type of an expression into kernels, and into the descriptions that `fused.hpp` runs.
#pragma once

#include <cstring>
#include <span>

#include "samegrad/expr/fused.hpp"
#include "samegrad/expr/tree.hpp"
#include "samegrad/tensor/array/kind.hpp"

namespace samegrad::detail {

template <class F>
F with_constants(const void* constants) {
  F functor{};
  if constexpr (requires { functor.constants; }) {
    std::memcpy(functor.constants, constants, sizeof functor.constants - sizeof functor.constants[0]);
  }
  return functor;
}

template <class F, class D>
void fused_kernel(const void* constants, int device, const Shape& shape, std::span<Strided> operands) {
  map(Exec<D>{device}, with_constants<F>(constants), shape, operands);
}

template <class Tree, class C, class D>
inline constexpr FusedKernel forward_kernel = &fused_kernel<ForwardFunctor<Tree, C>, D>;

template <class Tree, class C, class D>
struct ListedTree {
  TreeNode nodes[Tree::nodes]{};
  constexpr ListedTree() { Tree::template list<C, D>(nodes); }
};

template <class Tree, class C, class D>
inline constexpr ListedTree<Tree, C, D> listed_tree{};

/// `stored` says whether the result will exist in memory, for backward to read.
template <class Tree, class C, class D, bool stored>
constexpr Program make_program() {
  using T = typename Tree::Result;
  Program program{Tree::Outermost::name,
                  listed_tree<Tree, C, D>.nodes,
                  kind_of<T, D>,
                  dtype_of<C>,
                  Tree::inputs,
                  Tree::constants * sizeof(C),
                  Tree::differentiable,
                  Tree::passes,
                  false,
                  nullptr,
                  nullptr};
  if constexpr (Tree::differentiable != 0 && stored && Tree::needs_only_result) {
    program.from_result = true;
    program.backward = &fused_kernel<BackwardFromResultFunctor<typename Tree::Outermost, T>, D>;
  } else if constexpr (Tree::differentiable != 0) {
    program.reads = &Tree::reads;
    if constexpr (Tree::passes != Tree::differentiable) program.backward = &fused_kernel<BackwardFunctor<Tree, C>, D>;
  }
  return program;
}

template <class Tree, class C, class D, bool stored = true>
inline constexpr Program program_of = make_program<Tree, C, D, stored>();

template <class Tree, class C, class D>
inline constexpr Step step_of{nullptr, nullptr, Tree::inputs, Tree::constants * sizeof(C), {}};

template <class F, class T, class A, class B, class E>
using OneStep = Apply<F, T, typename A::Shallow, typename B::Shallow, typename E::Shallow>;

template <class F, class T, class A, class B, class E, class C, class D>
inline constexpr Step step_of<Apply<F, T, A, B, E>, C, D>{&program_of<OneStep<F, T, A, B, E>, C, D>,
                                                          forward_kernel<OneStep<F, T, A, B, E>, C, D>,
                                                          0,
                                                          0,
                                                          {&step_of<A, C, D>, &step_of<B, C, D>, &step_of<E, C, D>}};

}  // namespace samegrad::detail
