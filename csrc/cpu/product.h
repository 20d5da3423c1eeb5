// Cache-blocked matrix products that hand each finished tile to the caller.
#pragma once

#include "team.h"
#include "tile.h"

namespace mlff::MLFF_ISA {

// A block of left rows and a panel, both kBlockDepth words deep, stay in a 512 KB L2 together.
constexpr Index kBlockRows = 16 * kTileRows;
constexpr Index kBlockDepth = 512;

// A finished part of a product: its place in the result, and its values.
template <class Real>
struct Tile {
  Index row, col, rows, cols;
  Rows<Real> values;

  Matrix in(const Matrix& m) const { return m.block(row, col, rows, cols); }
};

// Those of these rows that exist, if they are one run of memory.
inline Lookahead rows_ahead(const Matrix& m, Index row, Index rows) {
  if (!m || row >= m.rows || m.row_step != m.cols) return {};
  return {m.at(row, 0), m.at(least(m.rows, row + rows), 0)};
}

// Where finished tiles are stored or, with `add`, added. It may be absent.
struct Output {
  Matrix matrix{};
  bool add = false;
};

constexpr auto kNothing = [](auto&&...) {};

// The product of any rows with one right operand. Its methods run inside a parallel region.
template <class E>
class Product {
  using Real = typename E::Real;
  using Word = typename E::Word;
  static constexpr Index kCols = kPanelCols<E>;

 public:
  // There is room for `copies` of the right operand packed into panels: one that pack() fills for
  // all, or one for each crew to fill with pack_part(). With none, each panel is packed when it is
  // used, which is cheaper if only one block of rows meets it.
  Product(Workspace& workspace, int threads, const Matrix& right, int copies,
          Index block_rows = kBlockRows)
      : right_(right),
        copies_(copies),
        panels_(ceil_div(right.cols, kCols)),
        panel_size_(words<E>(right.rows) * kCols),
        packed_(workspace.take<Word>(copies * panels_ * panel_size_)),
        left_(workspace, threads, 1,
              Rows<Word>::step_for(block_rows) * Rows<Word>::step_for(words<E>(right.rows))),
        panel_(workspace, threads, 1, copies ? 0 : least(panel_size_, kBlockDepth * kCols)),
        tiles_(workspace, threads, kBlockRows, kCols) {}

  // The team packs the right operand, and waits until it is done.
  void pack() const {
    if (!copies_) return;
#pragma omp for schedule(static)
    for (Index panel = 0; panel < panels_; ++panel) pack_panel(0, right_, 0, panel);
  }

  // One thread packs `part` as the right operand's rows from `row`, a multiple of kDepth.
  void pack_part(Crew crew, const Matrix& part, Index row) const {
    for (Index panel = 0; panel < panels_; ++panel) pack_panel(crew.number, part, row, panel);
  }

  // One thread computes values = left * right for at most `block_rows` rows, and stores a copy.
  // finish(tile) sees each tile first, and may change it.
  template <class Finish>
  void multiply_block(const Matrix& left, Rows<Real> values, const Output& copy,
                      Lookahead lookahead, Finish finish) const {
    const Left<E> operand = prepare(left);
    for (Index col = 0; col < right_.cols; col += kCols) {
      const Tile<Real> panel{0, col, left.rows, least(kCols, right_.cols - col),
                             values.from(0, col)};
      multiply_panel(0, operand, left.cols, panel, false, copy, lookahead, finish);
    }
  }

  // A crew computes left * right, and does not wait at the end. A thread calls
  // begin(rows, lookahead) before the first tile that it finishes in those rows.
  template <class Begin, class Finish>
  void multiply(Crew crew, const Matrix& left, const Output& output, Lookahead lookahead,
                Begin begin, Finish finish) const {
    const Index enough = least(ceil_div(left.rows, kTileRows), ceil_div(crew.size, panels_));
    const Index blocks = most(ceil_div(left.rows, kBlockRows), enough);
    const Range tasks = crew.my_share(blocks * panels_);
    const Matrix& out = output.matrix;
    for (Index task = tasks.begin; task < tasks.end();) {
      const Index block = task / panels_;
      const Range rows = share(left.rows, kTileRows, blocks, block);
      begin(rows, lookahead);
      const Left<E> operand = prepare(left.row_range(rows.begin, rows.size));
      for (; task < least(tasks.end(), (block + 1) * panels_); ++task) {
        const Index col = task % panels_ * kCols;
        Tile<Real> panel{rows.begin, col, rows.size, least(kCols, right_.cols - col),
                         tiles_.mine()};
        // Whole vectors of the compute type go from the registers straight to the output.
        const bool direct = out && out.dtype == kDtype<Real> && panel.cols % kLanes<Real> == 0;
        if (direct) panel.values = {static_cast<Real*>(panel.in(out).data), out.row_step};
        multiply_panel(crew.number, operand, left.cols, panel, direct, output, lookahead, finish);
      }
    }
  }

 private:
  Word* packed(int crew, Index panel, Index word) const {
    return packed_ + (crew % copies_ * panels_ + panel) * panel_size_ + word * kCols;
  }

  void pack_panel(int crew, const Matrix& part, Index row, Index panel) const {
    const Index col = panel * kCols;
    pack_columns<E>(part.block(0, col, part.rows, least(kCols, part.cols - col)),
                    packed(crew, panel, words<E>(row)), kCols);
  }

  Left<E> prepare(const Matrix& left) const {
    Word* scratch = left_.mine().data;
    if (left.col_step != 1) {
      const Index step = Rows<Word>::step_for(left.rows);
      pack_columns<E>(left.transposed(), scratch, step);
      return {scratch, 1, step};
    }
    if (left.dtype == E::kNative && left.cols % E::kDepth == 0 && left.row_step % E::kDepth == 0)
      return {static_cast<const Word*>(left.data), left.row_step / E::kDepth, 1};
    const Index step = Rows<Word>::step_for(words<E>(left.cols));
    pack_rows<E>(left, scratch, step);
    return {scratch, step, 1};
  }

  Panel<E> panel_at(int crew, Index word, Index col, Index cols, Index left_rows) const {
    if (copies_) return {packed(crew, col / kCols, word), kCols};
    const Index row = word * E::kDepth;
    const Matrix part =
        right_.block(row, col, least(kBlockDepth * E::kDepth, right_.rows - row), cols);
    if (E::kDepth == 1 && part.dtype == E::kNative && part.col_step == 1) {
      const Word* data = static_cast<const Word*>(part.data);
      // For a tile or two, packing costs more than the strided reads that it saves.
      if (left_rows <= 2 * kTileRows && cols % kLanes<Word> == 0) return {data, part.row_step};
      // Otherwise the first tile packs the panel, in the shadow of its arithmetic.
      if (left_rows > kTileRows && cols == kCols) return {data, part.row_step, panel_.mine().data};
    }
    pack_columns<E>(part, panel_.mine().data, kCols);
    return {panel_.mine().data, kCols};
  }

  // `panel` is a block's rows in one panel of the result. If `direct`, its values are the output's.
  template <class Finish>
  void multiply_panel(int crew, const Left<E>& operand, Index values, const Tile<Real>& panel,
                      bool direct, const Output& output, Lookahead& lookahead,
                      Finish& finish) const {
    const Index depth = words<E>(values);
    const Matrix out = output.matrix;
    // Tiles that nothing comes back to share their scratch, which then stays in the first cache.
    const bool passing = panel.values.data == tiles_.mine().data && depth <= kBlockDepth;
    for (Index word = 0; word < depth; word += kBlockDepth) {
      Panel<E> right = panel_at(crew, word, panel.col, panel.cols, panel.rows);
      const bool last = word + kBlockDepth >= depth;
      for (Index row = 0; row < panel.rows; row += kTileRows) {
        const Tile<Real> tile{panel.row + row, panel.col, least(kTileRows, panel.rows - row),
                              panel.cols, panel.values.from(passing ? 0 : row)};
        if (out && (direct ? word == 0 : last)) prefetch_for_writing(tile.in(out));
        if (!direct && !passing) prefetch_for_writing(tile.values.view(tile.rows, tile.cols));
        const auto kernel = right.copy ? multiply_tile<E, kTileRows, kTileVectors, true>
                                       : tile_kernel<E>(tile.rows, tile.cols);
        kernel(operand.from(row, word), right, least(kBlockDepth, depth - word), tile.values,
               word > 0 || (direct && output.add), lookahead);
        if (right.copy) right = {right.copy, kCols};
        if (!last) continue;
        finish(tile);
        if (!out || direct) continue;
        if (output.add) add_rows(tile.in(out), tile.values);
        write_rows(tile.in(out), tile.values);
      }
    }
  }

  static MLFF_INLINE void prefetch_for_writing(const Matrix& m) {
    const Index length = m.cols * m.item_size(), step = m.row_step * m.item_size();
    const char* start = static_cast<const char*>(m.data);
    for (Index row = 0; row < m.rows; ++row, start += step)
      for (Index byte = 0; byte < length; byte += 64) __builtin_prefetch(start + byte, 1);
  }

  Matrix right_;
  int copies_;
  Index panels_, panel_size_;
  Word* packed_;
  PerThread<Word> left_, panel_;
  PerThread<Real> tiles_;
};

}  // namespace mlff::MLFF_ISA
