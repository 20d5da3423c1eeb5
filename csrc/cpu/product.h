// One thread's product of a block of rows, which hands each finished tile to the caller.
#pragma once

#include "panels.h"

namespace mlff::MLFF_ISA {

// A run of rows, cut into nearly equal blocks of at most kBlockRows.
struct Blocks {
  Range all;
  Index count;

  explicit Blocks(Range all) : all(all), count(ceil_div(all.size, kBlockRows)) {}
  Index largest() const { return round_up(ceil_div(all.size, count), kTileRows); }
  Range operator[](Index index) const {
    const Range block = share(all.size, kTileRows, count, index);
    return {all.begin + block.begin, block.size};
  }
};

// A finished part of a product: its place in the result, and its values.
template <class Real>
struct Tile {
  Index row, col, rows, cols;
  Rows<Real> values;

  Matrix in(const Matrix& m) const { return m.block(row, col, rows, cols); }
};

// Where finished tiles are stored or, with `add`, added. It may be absent.
struct Output {
  Matrix matrix{};
  bool padded = false;  // whether it is scratch, whose rows can be written a vector past their ends
  bool add = false;

  explicit operator bool() const { return bool(matrix); }
  Output block(Range rows, Range cols) const {
    return {matrix.block(rows.begin, cols.begin, rows.size, cols.size), padded, add};
  }
  Output row_range(Range rows) const { return block(rows, {0, matrix.cols}); }
};

constexpr auto kNothing = [](auto&&...) {};

template <class E>
class Product {
  using Real = typename E::Real;
  using Word = typename E::Word;
  static constexpr Index kCols = kPanelCols<E>;

 public:
  // Scratch for products with right operands like this one. Left rows that are in the engine's
  // own type need none, which `native_left` promises.
  Product(Workspace& workspace, const Panels<E>& right, bool native_left = false)
      : left_(take_rows<Word>(workspace, native_left && E::kDepth == 1 ? 0 : kBlockRows,
                              words<E>(right.rows()))),
        panel_(workspace.take<Word>(right.scratch_size())),
        tiles_(take_rows<Real>(workspace, kBlockRows, kCols)) {}

  // At most kBlockRows contiguous rows, as tiles read them.
  Left<E> prepare(const Matrix& left) const {
    if (left.dtype == E::kNative && left.cols % E::kDepth == 0 && left.row_step % E::kDepth == 0)
      return {static_cast<const Word*>(left.data), left.row_step / E::kDepth, 1};
    pack_rows<E>(left, left_.data, left_.step);
    return {left_.data, left_.step, 1};
  }

  // output = left * right. finish(tile) sees each tile first, and may change it.
  template <class Finish>
  void multiply(const Matrix& left, const Panels<E>& right, const Output& output,
                Lookahead& lookahead, Finish finish) const {
    multiply(prepare(left), left.rows, right, output, lookahead, finish);
  }

  template <class Finish>
  void multiply(const Left<E>& left, Index rows, const Panels<E>& right, const Output& output,
                Lookahead& lookahead, Finish finish) const {
    const Matrix out = output.matrix;
    const Index depth = words<E>(right.rows());
    // Small scratch is in cache already.
    const bool far = out && !(output.padded && out.bytes() < 64 << 10);
    for (Index col = 0; col < right.cols(); col += kCols) {
      const Index cols = least(kCols, right.cols() - col);
      // Whole vectors of the compute type go from the registers straight to the output.
      const bool direct =
          out && out.dtype == kDtype<Real> && (output.padded || cols % kLanes<Real> == 0);
      const Rows<Real> values =
          direct ? Rows<Real>{reinterpret_cast<Real*>(out.at(0, col)), out.row_step} : tiles_;
      // Tiles that nothing comes back to share their scratch, which then stays in the first cache.
      const bool passing = !direct && depth <= kBlockDepth;
      for (Index word = 0; word < depth; word += kBlockDepth) {
        Panel<E> panel = right.at(word, col, rows, panel_);
        const bool last = word + kBlockDepth >= depth;
        for (Index row = 0; row < rows; row += kTileRows) {
          const Tile<Real> tile{row, col, least(kTileRows, rows - row), cols,
                                values.from(passing ? 0 : row)};
          if (far && (direct ? word == 0 : last)) prefetch_for_writing(tile.in(out));
          const auto kernel = panel.copy ? multiply_tile<E, kTileRows, kTileVectors, true>
                                         : tile_kernel<E>(tile.rows, cols);
          kernel(left.from(row, word), panel, least(kBlockDepth, depth - word), tile.values,
                 word > 0 || (direct && output.add), lookahead.current());
          if (panel.copy) panel = {panel.copy, kCols};
          if (!last) continue;
          finish(tile);
          if (!out || direct) continue;
          if (output.add) add_rows(tile.in(out), tile.values);
          write_rows(tile.in(out), tile.values);
        }
      }
    }
  }

 private:
  static MLFF_INLINE void prefetch_for_writing(const Matrix& m) {
    const Index length = m.cols * m.item_size(), step = m.row_step * m.item_size();
    const char* const start = static_cast<const char*>(m.data);
    for (Index byte = 0; byte < length; byte += 64) {
      MLFF_UNROLL
      for (Index row = 0; row < kTileRows; ++row) __builtin_prefetch(start + row * step + byte, 1);
    }
  }

  Rows<Word> left_;
  Word* panel_;
  Rows<Real> tiles_;
};

}  // namespace mlff::MLFF_ISA
