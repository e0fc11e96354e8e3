// Reads the files that datasets come in.
#pragma once

#include <cstdint>
#include <filesystem>

#include "samegrad/data/dataset.hpp"
#include "samegrad/data/formats/cifar10.hpp"
#include "samegrad/data/formats/idx.hpp"

namespace samegrad::data {

/// Reads an IDX file, plain or gzipped. Values convert to `T` as in `io::load_npy`, and are not scaled.
template <Element T>
Tensor<T, Cpu> load_idx(const std::filesystem::path& path) {
  return detail::to_tensor<T>(detail::read_idx(path, dtype_of<T>));
}

struct Cifar10Options {
  bool train = true;
};

/// Reads the binary version of CIFAR-10, from the folder of its .bin files or the one that it was unpacked in.
/// The images are [N, 3, 32, 32] and the labels [N].
inline TensorDataset<std::uint8_t, std::int64_t> load_cifar10(const std::filesystem::path& folder,
                                                              Cifar10Options options = {}) {
  const auto [images, labels] = detail::read_cifar10(folder, options.train);
  return TensorDataset(detail::to_tensor<std::uint8_t>(images), detail::to_tensor<std::int64_t>(labels));
}

}  // namespace samegrad::data
