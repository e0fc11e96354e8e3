// Where the patches of Winograd's algorithms lie in a batch of images, and where their spectra are kept.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "samegrad/backend/cpu/blocked/pack.hpp"
#include "samegrad/backend/cpu/blocked/partition.hpp"
#include "samegrad/backend/cpu/blocked/winograd_transform.hpp"
#include "samegrad/backend/cpu/scratch.hpp"

namespace samegrad::detail::cpu::blocked::winograd {

inline constexpr Index most_channels = 128;  ///< in a block
inline constexpr std::array<float, most_channels> zeros{};

/// Cuts `total` channels into blocks of about `most` or fewer, none narrower than a vector.
struct Blocks {
  Range all;
  Index count;

  Blocks(Index total, Index most) : all{0, total}, count(ceil_div(total, most)) {}
  Range operator[](Index i) const { return all.piece(i, count, max_lanes); }
  Index widest() const { return ceil_div(ceil_div(all.end, max_lanes), count) * max_lanes; }
};

/// The squares that cover a batch of results, numbered image by image and line by line.
struct Patches {
  Index step;
  Index down;
  Index across;
  Index count;

  Patches(Index size, Index batch, Index height, Index width)
      : step(size), down(ceil_div(height, size)), across(ceil_div(width, size)), count(batch * down * across) {}
};

/// A batch of images, in which patches are `size` pixels square and start `top` and `left` before their results.
template <class T>
struct Images {
  T* data;
  Index height;
  Index width;
  Index channels;
  Index size;
  Index top = 0;
  Index left = 0;

  /// Calls `visit(i, table)` for the patches in `range`, with pointers to their pixels, or `outside` for padding.
  template <class Visit>
  void for_each_patch(const Patches& patches, Range range, Index channel, T* outside, Visit visit) const {
    Index image = range.begin / (patches.down * patches.across);
    Index row = range.begin / patches.across % patches.down;
    Index col = range.begin % patches.across;
    std::array<T*, FourByFour::Input::size * FourByFour::Input::size> table;
    for (Index i = 0; i < range.size(); ++i) {
      T** entry = table.data();
      const Index first = col * patches.step - left;
      for (Index y = row * patches.step - top, end = y + size; y < end; ++y) {
        const auto valid = static_cast<std::uint64_t>(y >= 0 && y < height ? width : 0);
        Index at = ((image * height + y) * width + first) * channels + channel;
        for (Index x = first; x < first + size; ++x, at += channels) {
          *entry++ = static_cast<std::uint64_t>(x) < valid ? data + at : outside;
        }
      }
      visit(i, table.data());
      if (++col < patches.across) continue;
      col = 0;
      if (++row < patches.down) continue;
      row = 0;
      ++image;
    }
  }
};

/// Matrices that each hold one value of the spectra of [rows, cols] patches or filters. Rows are whole vectors.
class Spectra {
 public:
  Spectra(Index matrices, Index rows, Index cols)
      : row_stride(round_up(cols, max_lanes)),
        stride(spread_stride<float>(rows * row_stride)),
        matrices_(matrices),
        data_(matrices * stride) {}

  float* at(Index matrix, Index row = 0) const { return data_.data() + matrix * stride + row * row_stride; }

  /// Fills the first rows from `channels` of the patches in `range`, with zeros up to a whole vector.
  SG_DETAIL_COMPILED void fill(Transforms::Spread spread, const Images<const float>& images, const Patches& patches,
                               Range range, Range channels) const {
    const Index count = channels.size();
    images.for_each_patch(patches, range, channels.begin, zeros.data(), [&](Index i, const float* const* patch) {
      for (Index matrix = 0; count % max_lanes != 0 && matrix < matrices_; ++matrix) {
        std::fill_n(at(matrix, i) + count / max_lanes * max_lanes, max_lanes, 0.F);
      }
      spread(patch, at(0, i), stride, count);
    });
  }

  Index row_stride;
  Index stride;

 private:
  Index matrices_;
  Scratch<float> data_;
};

}  // namespace samegrad::detail::cpu::blocked::winograd
