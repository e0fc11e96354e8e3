// Random tensors. Element i of a call is a function of the seed, the number of the call and i, counted row-major in
// the whole tensor, so it does not depend on the device, the threads or a split.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "samegrad/backend/portable/math.hpp"
#include "samegrad/core/random.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad {
namespace detail {

/// The key of the next call, which draws numbers for a tensor placed as `form` is. Across processes, a rank whose
/// random state has come apart from the others' is then noticed.
inline RandomKey take_random_key(const char* op, const Form& form) {
  const RandomKey key = Generator::current()->take();
  if (Communicator* communicator = form.communicator()) {
    communicator->ledger.note(Aspect::random_state, op, form.shape, Fingerprint().add(key.seed).add(key.call));
  }
  return key;
}

// A distribution turns one block into two elements. They compute in double, so that all dtypes draw the same numbers.

template <class T>
struct UniformDistribution {
  double low;
  double high;

  SG_HOST_DEVICE void operator()(RandomBlock block, T* pair) const {
    for (int i = 0; i < 2; ++i) {
      const auto value = static_cast<T>(std::fma(unit_interval(block.wide(i)), high - low, low));
      pair[i] = value < static_cast<T>(high) ? value : static_cast<T>(low);  // rounding must not reach `high`
    }
  }
};

/// Box and Muller's transform.
template <class T>
struct NormalDistribution {
  double mean;
  double deviation;

  SG_HOST_DEVICE void operator()(RandomBlock block, T* pair) const {
    const double radius = deviation * std::sqrt(-2 * math::log(1 - unit_interval(block.wide(0))));
    const double angle = 6.283185307179586 * unit_interval(block.wide(1));
    pair[0] = static_cast<T>(std::fma(radius, math::cos(angle), mean));
    pair[1] = static_cast<T>(std::fma(radius, math::sin(angle), mean));
  }
};

template <class T>
struct IntegerDistribution {
  std::uint64_t low;
  std::uint64_t count;

  SG_HOST_DEVICE void operator()(RandomBlock block, T* pair) const {
    for (int i = 0; i < 2; ++i) pair[i] = static_cast<T>(static_cast<std::int64_t>(low + block.wide(i) % count));
  }
};

/// Fills a row-major piece, which is runs of `run` elements that lie `pitch` apart in the whole, from `first`.
template <class T, class Distribution>
struct DrawFunctor {
  T* out;
  Distribution distribution;
  RandomKey key;
  Index first;
  Index run;
  Index pitch;

  SG_HOST_DEVICE Index blocks_per_run() const { return run / 2 + 1; }
  SG_HOST_DEVICE void operator()(Index task) const {
    const Index outer = task / blocks_per_run();
    const Index begin = first + outer * pitch;
    const Index block = begin / 2 + task % blocks_per_run();
    T pair[2];
    distribution(philox(key, static_cast<std::uint64_t>(block)), pair);
    for (int i = 0; i < 2; ++i) {
      const Index position = 2 * block + i - begin;
      if (position >= 0 && position < run) out[outer * run + position] = pair[i];
    }
  }
};

/// Random elements, row-major, that have the shape and placement of `form`.
template <class T, class D, class Distribution>
SG_DETAIL_OUTLINE Tensor<T, D> draw(const char* op, const Form& form, Distribution distribution) {
  check_shape(op, form.shape);
  const Array out = new_like(form, kind_of<T, D>, row_major(form.rank()));
  const RandomKey key = take_random_key(op, form);
  note_arguments(op, form, std::string_view(reinterpret_cast<const char*>(&distribution), sizeof distribution));
  const int axis = std::max(form.axis, 0);
  over_rows(op, {}, into(out), [&](const Shard& shard) {
    const Array& part = shard.out();
    if (part.numel() == 0) return;
    const DrawFunctor<T, Distribution> functor{part.data<T>(),
                                               distribution,
                                               key,
                                               shard.first_row * product(form.shape, axis + 1, form.rank()),
                                               product(part.shape, axis, form.rank()),
                                               product(form.shape, axis, form.rank())};
    for_each(Exec<D>{shard.device}, product(form.shape, 0, axis) * functor.blocks_per_run(), functor, 64);
  });
  note_drawn(out, key);
  return wrap<T, D>(out);
}

template <class D>
Form whole_form(const Shape& shape, D device) {
  return {nullptr, device.index(), unsplit, shape, {}, {}};
}

template <Floating T, class D>
Tensor<T, D> draw_uniform(const char* op, const Form& form, double low, double high) {
  if (!(low <= high) || !std::isfinite(high - low))
    fail(op, "the range must be finite and in order, got ", low, " to ", high);
  for (const double bound : {low, high}) to_element<T>(op, bound);
  return draw<T, D>(op, form, UniformDistribution<T>{low, high});
}

template <Floating T, class D>
Tensor<T, D> draw_normal(const char* op, const Form& form, double mean, double deviation) {
  if (!(deviation >= 0)) fail(op, "the standard deviation cannot be negative, got ", deviation);
  for (const double size : {mean, deviation}) to_element<T>(op, size);
  return draw<T, D>(op, form, NormalDistribution<T>{mean, deviation});
}

template <class T, class D>
Tensor<T, D> draw_integers(const char* op, const Form& form, std::int64_t low, std::int64_t high) {
  if (low >= high) fail(op, "low must be less than high, got ", low, " and ", high);
  for (const std::int64_t bound : {low, high - 1}) to_element<T>(op, bound);
  const auto first = static_cast<std::uint64_t>(low);
  return draw<T, D>(op, form, IntegerDistribution<T>{first, static_cast<std::uint64_t>(high) - first});
}

template <class T, class D>
Tensor<T, D> fill_uniform(const Tensor<T, D>& x, double low, double high) {
  return x.copy_(draw_uniform<T, D>("uniform_", writable("uniform_", x), low, high));
}

template <class T, class D>
Tensor<T, D> fill_normal(const Tensor<T, D>& x, double mean, double deviation) {
  return x.copy_(draw_normal<T, D>("normal_", writable("normal_", x), mean, deviation));
}

}  // namespace detail

/// Uniform in [0, 1).
template <Floating T, Device D = Cpu>
Tensor<T, D> rand(const Shape& shape, D device = {}) {
  return detail::draw_uniform<T, D>("rand", detail::whole_form(shape, device), 0, 1);
}

/// Standard normal.
template <Floating T, Device D = Cpu>
Tensor<T, D> randn(const Shape& shape, D device = {}) {
  return detail::draw_normal<T, D>("randn", detail::whole_form(shape, device), 0, 1);
}

template <Floating T, Device D = Cpu>
Tensor<T, D> normal(double mean, double std, const Shape& shape, D device = {}) {
  return detail::draw_normal<T, D>("normal", detail::whole_form(shape, device), mean, std);
}

/// Integers in [low, high).
template <Element T, Device D = Cpu>
Tensor<T, D> randint(std::int64_t low, std::int64_t high, const Shape& shape, D device = {}) {
  return detail::draw_integers<T, D>("randint", detail::whole_form(shape, device), low, high);
}

template <TensorLike X>
detail::TensorOf<X> rand_like(const X& x) {
  return detail::draw_uniform<detail::ElementOf<X>, detail::DeviceOf<X>>("rand_like", array_of(detail::evaluated(x)), 0,
                                                                         1);
}

template <TensorLike X>
detail::TensorOf<X> randn_like(const X& x) {
  return detail::draw_normal<detail::ElementOf<X>, detail::DeviceOf<X>>("randn_like", array_of(detail::evaluated(x)), 0,
                                                                        1);
}

template <TensorLike X>
detail::TensorOf<X> randint_like(const X& x, std::int64_t low, std::int64_t high) {
  return detail::draw_integers<detail::ElementOf<X>, detail::DeviceOf<X>>("randint_like",
                                                                          array_of(detail::evaluated(x)), low, high);
}

}  // namespace samegrad
