// Products with a packed weight. Many rows share a panel that is unpacked into the cache; a few rows unpack in
// registers. Both add the same terms in the same order.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "samegrad/backend/cpu/blocked/product.hpp"
#include "samegrad/core/backend.hpp"
#include "samegrad/core/packed_matrix.hpp"

namespace samegrad::detail {
namespace cpu::blocked {

/// Reads `Bytes` of each line.
template <Weights Format, int Bytes>
struct PackedLines {
  static constexpr int lanes = lanes_in<float, Bytes>;
  static constexpr PackedMatrix layout{Format, 0, 0};
  static constexpr int bits = layout.bits();
  static constexpr int per_word = 32 / bits;
  using V = Vec<float, lanes>;
  using Words = Vec<std::uint32_t, lanes>;

  SG_DETAIL_KERNEL static void from_bf16(V& out, const Words& pairs, int half) {
    const Words widened = half == 0 ? pairs << 16 : pairs & 0xFFFF0000U;
    read(out, &widened);
  }

  /// For the column `col` of the block.
  SG_DETAIL_KERNEL static void load(Words& words, const std::uint32_t* first, Index col) {
    read(words, first + (layout.scale_lines() + col / per_word) * PackedMatrix::block_rows);
  }
  /// Asks for the same line some words further on. As an integer, since that may lie past the array.
  SG_DETAIL_KERNEL static void fetch(const std::uint32_t* first, Index col, Index ahead) {
    const Index words = (layout.scale_lines() + col / per_word) * PackedMatrix::block_rows + ahead;
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(first) + static_cast<std::uintptr_t>(4 * words)),
        0, 2);
  }
  SG_DETAIL_KERNEL static void load_scales(V& scales, const std::uint32_t* first, Index col) {
    Words pairs;
    read(pairs, first);
    from_bf16(scales, pairs, col < PackedMatrix::group ? 0 : 1);
  }

  SG_DETAIL_KERNEL static void unpack(V& out, const Words& words, int i, const V& scales) {
    if constexpr (Format == Weights::bf16) {
      from_bf16(out, words, i);
    } else {
      const Words raised = words << (32 - bits * (i + 1));
      Vec<std::int32_t, lanes> levels;
      read(levels, &raised);
      out = __builtin_convertvector(levels >> (32 - bits), V) * scales;
    }
  }
};

/// Writes the transpose of a part of the matrix. Both ranges start at multiples of 16, and are rounded up to them.
template <Weights Format>
struct UnpackKernel {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const PackedMatrix* matrix, Range rows, Range cols, float* to, Index stride,
                                   Index ahead) {
    using Lines = PackedLines<Format, Bytes>;
    const PackedMatrix w{Format, matrix->rows, matrix->cols, matrix->words};
    for (Index row = rows.begin; row < rows.end; row += Lines::lanes) {
      float* out = to + (row - rows.begin);
      for (Index col = cols.begin; col < cols.end; col += 16) {
        const std::uint32_t* first = w.first_word(row, col);
        typename Lines::V scales;
        Lines::load_scales(scales, first, col % PackedMatrix::block_cols);
        Lines::fetch(first, -Lines::per_word, ahead);
#pragma GCC unroll 8
        for (int step = 0; step < 16; step += Lines::per_word) {
          typename Lines::Words words;
          Lines::load(words, first, col % PackedMatrix::block_cols + step);
          Lines::fetch(first, col % PackedMatrix::block_cols + step, ahead);
#pragma GCC unroll 8
          for (int i = 0; i < Lines::per_word; ++i, out += stride) {
            typename Lines::V values;
            Lines::unpack(values, words, i, scales);
            write(out, values);
          }
        }
      }
    }
  }
};

/// Adds the products of `Rows` rows to `totals`, [Rows, max_panel_width], for the outputs from `output` on. `a` has the
/// rows interleaved, and padded with zeros to whole blocks. There are four sums or more, so that none waits for itself.
template <Weights Format, int Rows>
struct PackedRowsKernel {
  static constexpr int vectors = Rows == 1 ? 4 : 1;

  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const PackedMatrix* matrix, Index output, const float* a, float* totals) {
    using Lines = PackedLines<Format, Bytes>;
    using V = typename Lines::V;
    constexpr int per_line = PackedMatrix::block_rows / Lines::lanes;
    const PackedMatrix w{Format, matrix->rows, matrix->cols, matrix->words};
    const Index ahead = ceil_div(vectors, per_line) * w.blocks_across() * w.block_words();
    const std::uint32_t* blocks[vectors];
    for (int j = 0; j < vectors; ++j)
      blocks[j] = w.first_word(output + j * Lines::lanes < w.rows ? output + j * Lines::lanes : output, 0);
    for (Index term = 0; term < w.cols; term += invariant_depth) {
      V sums[Rows * vectors] = {};
      for (Index group = term; group < std::min(term + invariant_depth, w.cols); group += PackedMatrix::group) {
        const Index block = group / PackedMatrix::block_cols * w.block_words();
        const Index start = group % PackedMatrix::block_cols;
        V scales[vectors];
#pragma GCC unroll 4
        for (int j = 0; j < vectors; ++j) {
          Lines::load_scales(scales[j], blocks[j] + block, start);
          if (j % per_line == 0) Lines::fetch(blocks[j] + block, -Lines::per_word, ahead);
        }
        for (Index col = 0; col < PackedMatrix::group; col += Lines::per_word) {
          typename Lines::Words words[vectors];
#pragma GCC unroll 4
          for (int j = 0; j < vectors; ++j) {
            Lines::load(words[j], blocks[j] + block, start + col);
            if (j % per_line == 0) Lines::fetch(blocks[j] + block, start + col, ahead);
          }
          add_words<Lines>(sums, words, scales, a + (group + col) * Rows);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < Rows * vectors; ++i) {
        float* total = totals + i / vectors * max_panel_width + i % vectors * Lines::lanes;
        V before;
        read(before, total);
        write(total, sums[i] + before);
      }
    }
  }

  template <class Lines, class V>
  SG_DETAIL_KERNEL static void add_words(V (&sums)[Rows * vectors], const typename Lines::Words (&words)[vectors],
                                         const V (&scales)[vectors], const float* a) {
#pragma GCC unroll 8
    for (int i = 0; i < Lines::per_word; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) {
        V values;
        Lines::unpack(values, words[j], i, scales[j]);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          V factor;
          broadcast(factor, a[i * Rows + row]);
          multiply_add(sums[row * vectors + j], values, factor);
        }
      }
    }
  }
};

template <Weights Format>
using PackedOneRow = PackedRowsKernel<Format, 1>;
template <Weights Format>
using PackedFewRows = PackedRowsKernel<Format, few_rows>;

template <template <Weights> class Kernel, class... Args>
void run_for_format(InstructionSet set, const PackedMatrix* w, Args... args) {
  if (w->format == Weights::bf16) return run_kernel<Kernel<Weights::bf16>>(set, w, args...);
  if (w->format == Weights::int8) return run_kernel<Kernel<Weights::int8>>(set, w, args...);
  run_kernel<Kernel<Weights::int4>>(set, w, args...);
}

template <class T>
void multiply_packed_rows(const Multiplier<T>& multiplier, const PackedProduct<T>& args, Range rows, Range cols) {
  const Index height = rows.size() <= 2 ? 1 : few_rows;
  const Index step = (height == 1 ? 4 : 1) * multiplier.lanes;
  const Index depth = args.depth();
  const Index padded = round_up(depth, PackedMatrix::block_cols);
  const Scratch<T> a(round_up(rows.size(), height) * padded);
  std::fill_n(a.data(), round_up(rows.size(), height) * padded, T{0});
  for (Index i = 0; i < rows.size(); ++i) {
    const T* from = args.a + (rows.begin + i) * depth;
    T* to = &a[i / height * height * padded + i % height];
    if (height == 1) std::copy_n(from, depth, to);
    for (Index term = 0; height > 1 && term < depth; ++term) to[term * few_rows] = from[term];
  }
  T totals[few_rows][max_panel_width] = {};
  for (Index col = cols.begin; col < cols.end; col += step) {
    const Index width = cols.from(col, step).size();
    for (Index first = 0; first < rows.size(); first += height) {
      const Index count = std::min(height, rows.size() - first);
      for (Index i = 0; i < count; ++i)
        std::copy_n(args.bias != nullptr ? args.bias + col : no_bias<T>.data(), width, totals[i]);
      (height == 1 ? run_for_format<PackedOneRow, Index, T*, T*>
                   : run_for_format<PackedFewRows, Index, T*, T*>)(multiplier.set, &args.w, col, &a[first * padded],
                                                                   &totals[0][0]);
      for (Index i = 0; i < count; ++i)
        std::copy_n(totals[i], width, args.c + (rows.begin + first + i) * args.width() + col);
    }
  }
}

template <class T>
void multiply_packed_panels(const Multiplier<T>& multiplier, const PackedProduct<T>& args, Range rows, Range cols) {
  const Index step = std::max(multiplier.panel_width, max_lanes);
  const Index line = spread_stride<T>(invariant_depth);
  const Index next_panel = step / PackedMatrix::block_rows * args.w.blocks_across() * args.w.block_words();
  const Scratch<T> panels(invariant_depth * step);
  const Scratch<T> transposed(args.backward ? step * line : 0);
  const Index row_step = even_step(rows.size(), 2 * block_rows, tile_rows);
  for (Index row = rows.begin; row < rows.end; row += row_step) {
    for (Index term = 0; term < args.depth(); term += invariant_depth) {
      const Range terms = Range{0, args.depth()}.from(term, invariant_depth);
      const Run run{0, 0, terms.size()};
      for (Index first = cols.begin; first < cols.end; first += step) {
        const Range outputs = cols.from(first, step);
        if (args.backward) {
          run_for_format<UnpackKernel>(multiplier.set, &args.w, terms, outputs, transposed.data(), line,
                                       args.w.block_words());
          pack(multiplier, {transposed.data(), terms.size(), outputs.size(), 1, line}, panels.data(), step);
        } else {
          run_for_format<UnpackKernel>(multiplier.set, &args.w, outputs, terms, panels.data(), step, next_panel);
        }
        for (Index col = first; col < outputs.end; col += multiplier.panel_width) {
          const Panel<T> panel{.b = &panels[col - first],
                               .b_step = step,
                               .a_step = 1,
                               .cols = outputs.from(col, multiplier.panel_width).size(),
                               .runs = &run,
                               .accumulate = term > 0,
                               .bias = args.bias != nullptr ? args.bias + col : nullptr};
          multiplier.multiply(panel, rows.from(row, row_step).size(),
                              {args.a + row * args.depth() + term, args.c + row * args.width() + col}, args.depth(),
                              args.width());
        }
      }
    }
  }
}

}  // namespace cpu::blocked

template <std::same_as<float> T>
SG_DETAIL_OUTLINE void packed_gemm(Exec<Cpu> /*exec*/, const PackedProduct<T>& args) {
  using cpu::blocked::Range;
  const auto& multiplier = cpu::blocked::Multiplier<T>::current();
  cpu::blocked::for_each_block({1, args.m, args.width(), args.depth()}, [&](Index /*only*/, Range rows, Range cols) {
    if (!args.backward && rows.size() <= 2 * cpu::blocked::few_rows)
      return cpu::blocked::multiply_packed_rows(multiplier, args, rows, cols);
    cpu::blocked::multiply_packed_panels(multiplier, args, rows, cols);
  });
}

}  // namespace samegrad::detail
