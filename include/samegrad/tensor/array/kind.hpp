// The one place where a dtype and a kind of device, as types, become the values that an `Array` carries.
#pragma once

#include <concepts>
#include <span>

#include "samegrad/backend/cpu/kernels.hpp"
#include "samegrad/core/array.hpp"
#include "samegrad/core/elementwise.hpp"
#include "samegrad/core/reducers.hpp"

namespace samegrad::detail {

template <class D>
inline constexpr DeviceKind device_kind{D::name,
                                        Runtime<D>::id,
                                        Runtime<D>::is_host,
                                        &Runtime<D>::allocate,
                                        &Runtime<D>::zero,
                                        &Runtime<D>::transfer,
                                        &Runtime<D>::copy,
                                        &Runtime<D>::run_shards,
                                        Runtime<D>::add_digests,
                                        &Runtime<D>::finish_checks};

/// Without a back end, the assertion in `Runtime` should be the only error.
template <class T, class D>
constexpr Kind make_kind() {
  return {};
}

template <class T, class D>
struct KindHolder;

template <class F, class D>
void map_kernel(int device, const Shape& shape, std::span<Strided> operands) {
  map(Exec<D>{device}, F{}, shape, operands);
}

template <class T, class D>
requires std::same_as<decltype(Runtime<D>::is_host), const bool>
constexpr Kind make_kind() {
  Kind kind{dtype_of<T>, sizeof(T), &device_kind<D>, nullptr, nullptr};
  if constexpr (Floating<T> || std::same_as<T, std::int64_t>) kind.add = &map_kernel<AddFunctor<T>, D>;
  if constexpr (Floating<T>) {
    kind.sum = [](int device, const Shape& shape, unsigned dims, std::span<Strided> operands) {
      reduce(Exec<D>{device}, SumReducer<Wide<T>, T>{}, CopyFunctor<Wide<T>, T>{}, shape, dims, operands);
    };
  }
  if constexpr (Half16<T>) {
    kind.wide = &KindHolder<float, D>::value;
    kind.widen = &map_kernel<CopyFunctor<float, T>, D>;
    kind.narrow = &map_kernel<CopyFunctor<T, float>, D>;
  }
  return kind;
}

template <class T, class D>
struct KindHolder {
  static constexpr Kind value = make_kind<T, D>();
};

/// Shared libraries may each have their own copy, so compare the fields and not the pointers.
template <class T, class D>
inline constexpr const Kind* kind_of = &KindHolder<T, D>::value;

}  // namespace samegrad::detail
