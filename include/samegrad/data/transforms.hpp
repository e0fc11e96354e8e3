// torchvision's usual transforms, on one `Cpu` image of shape [channels, height, width] or [height, width]. A size is
// one number or `{height, width}`. Under a loader, the random ones depend only on its seed, the epoch and the sample.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "samegrad/backend/portable/math.hpp"
#include "samegrad/core/random.hpp"
#include "samegrad/data/pixels.hpp"
#include "samegrad/io/conversions.hpp"

namespace samegrad {
namespace data {

struct RandomCropOptions {
  std::int64_t padding = 0;  ///< zeros added on each side before the crop
};

struct RandomResizedCropOptions {
  std::array<double, 2> scale{0.08, 1.0};         ///< the least and greatest share of the area
  std::array<double, 2> ratio{3.0 / 4, 4.0 / 3};  ///< the least and greatest width over height
};

}  // namespace data

namespace detail {

inline constexpr Index max_image_side = Index{1} << 24;

template <class X>
concept ImageLike = TensorLike<X> && std::same_as<DeviceOf<X>, Cpu>;

template <class X>
concept ShadedImage = ImageLike<X> &&(Floating<ElementOf<X>> || std::same_as<ElementOf<X>, std::uint8_t>);

inline HostArray image_operand(const char* op, const AnyTensor& image, int most_dims = 3) {
  const Shape& shape = array_of(image).shape;
  if (shape.rank() < 2 || shape.rank() > most_dims || product(shape, shape.rank() - 2, shape.rank()) == 0) {
    fail(op, "an image is [channels, height, width] or [height, width], with at least one pixel, got ", shape);
  }
  if (tracks(image)) fail(op, "no gradient flows through a transform; detach the image");
  return to_host(op, array_of(image));
}

inline ImageSize checked_size(const char* op, const Shape& size) {
  if (size.empty() || size.rank() > 2 || std::min(size[0], size.back()) < 1 ||
      std::max(size[0], size.back()) > max_image_side) {
    fail(op, "a size is one or two numbers from 1 to ", max_image_side, ", got ", size);
  }
  return {size[0], size.back()};
}

/// The numbers of one random call.
class Draws {
 public:
  /// In [0, 1).
  double uniform() { return unit_interval(next()); }
  double uniform(double low, double high) { return low + math::rounded_product(high - low, uniform()); }
  /// In [0, last].
  Index up_to(Index last) { return static_cast<Index>(next() % static_cast<std::uint64_t>(last + 1)); }

 private:
  std::uint64_t next() { return philox(key_, block_++).wide(0); }

  RandomKey key_ = Generator::current()->take();
  std::uint64_t block_ = 0;
};

inline HostArray crop_centre(const HostArray& image, ImageSize size) {
  // As torchvision rounds: halves to even when cutting, and towards zero when padding.
  const auto margin = [](Index spare) { return spare < 0 ? spare / 2 : std::lrint(static_cast<double>(spare) / 2); };
  const auto [height, width] = image_size(image);
  return crop_image(image, margin(height - size.height), margin(width - size.width), size);
}

inline HostArray crop_anywhere(const HostArray& image, ImageSize size, Index padding) {
  if (padding < 0 || padding > max_image_side)
    fail("random_crop", "padding must be from 0 to ", max_image_side, ", got ", padding);
  const Index spare_rows = image_size(image).height + 2 * padding - size.height;
  const Index spare_columns = image_size(image).width + 2 * padding - size.width;
  if (spare_rows < 0 || spare_columns < 0) {
    fail("random_crop", "the size ", Shape{size.height, size.width}, " exceeds the image ", image.shape,
         " with padding ", padding);
  }
  Draws draws;
  const Index top = draws.up_to(spare_rows) - padding;
  return crop_image(image, top, draws.up_to(spare_columns) - padding, size);
}

/// Ten tries for a window that fits, and then the largest central one of an allowed ratio.
inline HostArray crop_any_window(const HostArray& image, const data::RandomResizedCropOptions& options) {
  for (const auto& [low, high] : {options.scale, options.ratio}) {
    if (!(low > 0 && low <= high && high <= 1e6)) {
      fail("random_resized_crop", "scale and ratio each need 0 < least <= greatest <= 1e6, got ", low, " and ", high);
    }
  }
  const ImageSize whole = image_size(image);
  const auto height = static_cast<double>(whole.height);
  const auto width = static_cast<double>(whole.width);
  Draws draws;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * draws.uniform(options.scale[0], options.scale[1]);
    const double ratio = math::exp(draws.uniform(math::log(options.ratio[0]), math::log(options.ratio[1])));
    const double rows = std::round(std::sqrt(area / ratio));
    const double columns = std::round(std::sqrt(area * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    const ImageSize size{std::lrint(rows), std::lrint(columns)};
    const Index top = draws.up_to(whole.height - size.height);
    return crop_image(image, top, draws.up_to(whole.width - size.width), size);
  }
  const double ratio = std::clamp(width / height, options.ratio[0], options.ratio[1]);
  return crop_centre(
      image, {std::lrint(std::clamp(width / ratio, 1.0, height)), std::lrint(std::clamp(height * ratio, 1.0, width))});
}

/// One number is the length of the shorter side.
inline ImageSize resized_size(const HostArray& image, const Shape& size) {
  const ImageSize given = checked_size("resize", size);
  if (size.rank() == 2) return given;
  const auto [height, width] = image_size(image);
  const Index shorter = std::min(height, width);
  return checked_size("resize", {size[0] * height / shorter, size[0] * width / shorter});
}

inline void check_statistics(const Shape& shape, const std::vector<double>& mean,
                             const std::vector<double>& deviation) {
  const Index channels = shape.rank() == 2 ? 1 : shape[shape.rank() - 3];
  for (const Index count : {std::ssize(mean), std::ssize(deviation)}) {
    if (count != 1 && count != channels) {
      fail("normalize", "mean and std need one value, or one for each channel of ", shape, ", got ", count);
    }
  }
  for (const double value : deviation) {
    if (!(value > 0)) fail("normalize", "std must be positive, got ", value);
  }
}

}  // namespace detail

namespace data {

/// The middle of the image, padded with zeros if it is smaller than `size`.
template <detail::ImageLike X, class T = detail::ElementOf<X>>
Tensor<T, Cpu> center_crop(const X& image, const Shape& size) {
  const detail::HostArray pixels = detail::image_operand("center_crop", detail::evaluated(image));
  return detail::to_tensor<T>(detail::crop_centre(pixels, detail::checked_size("center_crop", size)));
}

/// Throws if the padded image is smaller than `size`.
template <detail::ImageLike X, class T = detail::ElementOf<X>>
Tensor<T, Cpu> random_crop(const X& image, const Shape& size, RandomCropOptions options = {}) {
  const detail::HostArray pixels = detail::image_operand("random_crop", detail::evaluated(image));
  return detail::to_tensor<T>(
      detail::crop_anywhere(pixels, detail::checked_size("random_crop", size), options.padding));
}

/// Mirrors the image with probability `p`. The result is a copy either way.
template <detail::ImageLike X, class T = detail::ElementOf<X>>
Tensor<T, Cpu> random_horizontal_flip(const X& image, double p = 0.5) {
  if (!(p >= 0 && p <= 1)) detail::fail("random_horizontal_flip", "p must be from 0 to 1, got ", p);
  const detail::HostArray pixels = detail::image_operand("random_horizontal_flip", detail::evaluated(image));
  const bool flip = detail::Draws().uniform() < p;
  return detail::to_tensor<T>(flip ? detail::mirror_image<T>(pixels) : detail::crop_centre(pixels, image_size(pixels)));
}

/// Bilinear, with antialiasing. One number is the new length of the shorter side, and keeps the proportions.
template <detail::ShadedImage X, class T = detail::ElementOf<X>>
Tensor<T, Cpu> resize(const X& image, const Shape& size) {
  const detail::HostArray pixels = detail::image_operand("resize", detail::evaluated(image));
  return detail::to_tensor<T>(detail::resize_image<T>(pixels, detail::resized_size(pixels, size)));
}

/// A window of random area and proportions, resized to `size`.
template <detail::ShadedImage X, class T = detail::ElementOf<X>>
Tensor<T, Cpu> random_resized_crop(const X& image, const Shape& size, const RandomResizedCropOptions& options = {}) {
  const detail::HostArray pixels = detail::image_operand("random_resized_crop", detail::evaluated(image));
  const detail::ImageSize checked = detail::checked_size("random_resized_crop", size);
  return detail::to_tensor<T>(detail::resize_image<T>(detail::crop_any_window(pixels, options), checked));
}

/// (image - mean) / std, with one value or one for each channel. A uint8 image first becomes float in [0, 1], as by
/// torchvision's `ToTensor`. This one also takes a batch of images.
template <detail::ShadedImage X, class T = detail::ElementOf<X>, class Out = std::conditional_t<Floating<T>, T, float>>
Tensor<Out, Cpu> normalize(const X& image, const std::vector<double>& mean, const std::vector<double>& std) {
  const detail::HostArray pixels = detail::image_operand("normalize", detail::evaluated(image), 4);
  detail::check_statistics(pixels.shape, mean, std);
  return detail::to_tensor<Out>(detail::normalize_image<T, Out>(pixels, mean, std));
}

}  // namespace data
}  // namespace samegrad
