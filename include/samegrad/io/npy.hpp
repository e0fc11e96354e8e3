// Saves and loads one tensor as a NumPy .npy file.
#pragma once

#include <algorithm>
#include <filesystem>
#include <type_traits>

#include "samegrad/io/conversions.hpp"
#include "samegrad/io/formats/npy.hpp"

namespace samegrad {
namespace detail {

/// A view with the dimensions in reverse order.
inline Array reverse_dims(Array array) {
  std::reverse(array.shape.begin(), array.shape.end());
  std::reverse(array.strides.begin(), array.strides.end());
  return array;
}

}  // namespace detail

namespace io {

/// Reads an array in either order and either endianness. Floating values are rounded to a floating `T`, and integers
/// convert to any `T` that holds them exactly; anything else throws.
template <Element T>
Tensor<T, Cpu> load_npy(const std::filesystem::path& path) {
  const detail::NpyArray file = detail::read_npy(path, dtype_of<T>);
  const detail::Array stored = detail::to_array(detail::kind_of<T, Cpu>, file.stored);
  return detail::wrap<T, Cpu>(file.fortran_order ? detail::reverse_dims(stored) : stored);
}

struct NpyOptions {
  bool fortran_order = false;
  bool big_endian = false;
};

/// Writes a tensor from any device. If this throws or is killed, a file already there stays whole.
template <TensorLike X>
void save_npy(const std::filesystem::path& path, const X& tensor, NpyOptions options = {}) {
  static_assert(!std::is_same_v<detail::ElementOf<X>, bf16>, "samegrad: NumPy has no bf16; cast to float first");
  const detail::Array array = detail::readable("io::save_npy", detail::array_of(detail::evaluated(tensor)));
  const detail::HostArray stored =
      detail::to_host("io::save_npy", options.fortran_order ? detail::reverse_dims(array) : array);
  detail::write_npy(path, {stored, options.fortran_order}, options.big_endian);
}

}  // namespace io
}  // namespace samegrad
