// Runs a function of the user's on each shard's rows, as the library's own kernels are run.
#pragma once

#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad {

/// Marks an argument of `map_rows` or `sum_rows` that every shard sees all of, such as a weight.
template <class T, class D>
struct Whole {
  Tensor<T, D> tensor;
};
template <TensorLike X>
Whole(const X&) -> Whole<detail::ElementOf<X>, detail::DeviceOf<X>>;

namespace detail {

struct RowArgument {
  AnyTensor tensor;
  bool by_rows;
};

template <TensorLike X>
RowArgument row_argument(const X& x) {
  return {evaluated(x), true};
}
template <class T, class D>
RowArgument row_argument(const Whole<T, D>& x) {
  return {x.tensor, false};
}

template <class X>
struct ShardTensor : std::type_identity<TensorOf<X>> {};
template <class T, class D>
struct ShardTensor<Whole<T, D>> : std::type_identity<Tensor<T, D>> {};

/// Null if none of the arguments that have rows is split along them.
template <class = void>
const Array* lead_of(const char* op, const std::vector<RowArgument>& arguments) {
  const Array& first = array_of(arguments[0].tensor);
  const Array* lead = nullptr;
  for (const auto& [tensor, by_rows] : arguments) {
    const Array& a = array_of(tensor);
    if (tracks(tensor))
      fail(op, "it records nothing; detach its arguments, and give the result a gradient by custom_op");
    check_same_device(op, first, a);
    if (by_rows && (a.rank() == 0 || a.shape[0] != first.shape[0])) {
      fail(op, "the arguments must have as many rows, got ", first.shape, " and ", a.shape,
           "; mark a weight as sg::Whole{w}");
    }
    if (lead == nullptr && by_rows && a.axis == 0) lead = &a;
  }
  return lead;
}

/// `call` is given one shard's arguments and its device.
template <class = void>
Array run_on_rows(const char* op, const std::vector<RowArgument>& arguments, bool sums,
                  FunctionRef<AnyTensor(const std::vector<Array>&, int)> call) {
  const Array* lead = lead_of(op, arguments);
  std::vector<Array> placed;
  for (const auto& [tensor, by_rows] : arguments) {
    const Array& a = array_of(tensor);
    placed.push_back(by_rows && lead != nullptr ? distributed(op, a, 0, lead->partition) : gathered(op, a));
    if (lead != nullptr && lead->communicator() != nullptr && !by_rows) {
      lead->group().engine->note_values(*lead->communicator(), Aspect::operands, op, placed.back(), false);
    }
  }
  const auto run = [&](const std::vector<Array>& parts, int device) {
    const AnyTensor result = call(parts, device);
    const Array& a = array_of(result);
    if (!a.is_whole() || a.device != device)
      fail(op, "the function must return an unsplit tensor on its arguments' device");
    if (!sums && (a.rank() == 0 || a.shape[0] != parts[0].shape[0])) {
      fail(op, "the function returned the shape ", a.shape, " for ", parts[0].shape[0], " rows");
    }
    return is_exclusive(a) && handle_of(result)->has_one_owner() ? dense(a) : copy_of(a, row_major(a.rank()));
  };
  if (lead == nullptr) return run(placed, placed[0].device);

  Array out = from_pieces(*lead, [&](int slot) {
    const int device = lead->group().slot(slot).device;
    std::vector<Array> parts;
    parts.reserve(placed.size());
    for (const Array& a : placed)
      parts.push_back(a.is_split() ? a.piece(slot) : a.device == device ? a : copy_to(a, a.kind, device));
    const Array part = run(parts, device);
    return sums ? widened_array(part) : part;
  });
  out.kind = out.parts()[0].kind;
  out.shape = sums ? out.parts()[0].shape : with_extent(out.parts()[0].shape, 0, lead->shape[0]);
  out.strides = dense_strides(out.shape, row_major(out.rank()));
  for (const Array& part : out.parts()) {
    if ((sums ? part.shape : with_extent(part.shape, 0, out.shape[0])) != out.shape) {
      fail(op, "the function returned the shapes ", out.parts()[0].shape, " and ", part.shape, " for two shards");
    }
  }
  if (!sums) return out;
  out.axis = partial_axis;
  return all_reduced(op, std::move(out));
}

template <class F, class... X>
auto on_rows(const char* op, bool sums, const F& function, const X&... arguments) {
  using Result = TensorOf<std::invoke_result_t<const F&, const typename ShardTensor<X>::type&...>>;
  const auto call = [&](const std::vector<Array>& parts, int device) -> AnyTensor {
    const OnDevice on{DeviceOf<Result>(device)};
    const NoGrad no_grad;
    auto next = parts.begin();
    return Result(std::apply(function, std::tuple{typename ShardTensor<X>::type(AnyTensor(*next++))...}));
  };
  const Array result = run_on_rows(op, {row_argument(arguments)...}, sums, call);
  return Result(AnyTensor(narrowed_to(kind_of<ElementOf<Result>, DeviceOf<Result>>, result)));
}

}  // namespace detail

/// Calls `function` on each shard's rows of the arguments, as ordinary tensors on that shard's device, and joins the
/// rows that it returns. A shard may have none. With no split argument it is one call. Nothing is recorded.
template <class F, TensorLike First, class... Rest>
auto map_rows(const F& function, const First& first, const Rest&... rest) {
  return detail::on_rows("map_rows", false, function, first, rest...);
}

/// The same for results of one shape, such as a weight's gradient, which it adds up over all shards and ranks.
template <class F, TensorLike First, class... Rest>
auto sum_rows(const F& function, const First& first, const Rest&... rest) {
  auto total = detail::on_rows("sum_rows", true, function, first, rest...);
  using T = detail::ElementOf<decltype(total)>;
  static_assert(detail::holds<(Floating<T> || std::same_as<T, std::int64_t>)>,
                "samegrad: sum_rows adds floating or int64 tensors");
  return total;
}

}  // namespace samegrad
