// The right operand of a product, in the order that tiles read it.
#pragma once

#include "team.h"
#include "tile.h"

namespace mlff::MLFF_ISA {

// A block of left rows and a panel, both kBlockDepth words deep, stay in a 512 KB L2 together.
constexpr Index kBlockRows = 16 * kTileRows;
constexpr Index kBlockDepth = 512;

template <class E>
class Panels {
  using Word = typename E::Word;
  static constexpr Index kCols = kPanelCols<E>;

 public:
  // If `packed`, there is room for all panels, which one of the pack methods must fill. Otherwise
  // each is packed when it is used, which is cheaper if only one block of rows meets it.
  Panels(Workspace& workspace, const Matrix& right, bool packed)
      : right_(right),
        panel_size_(words<E>(right.rows) * kCols),
        packed_(packed ? workspace.take<Word>(ceil_div(right.cols, kCols) * panel_size_)
                       : nullptr) {}

  Index rows() const { return right_.rows; }
  Index cols() const { return right_.cols; }
  // The words of scratch that `at` needs.
  Index scratch_size() const { return packed_ ? 0 : least(panel_size_, kBlockDepth * kCols); }

  // Some of the rows and columns. They start at multiples of kDepth and of a panel.
  Panels block(Range rows, Range cols) const {
    Panels part = *this;
    part.right_ = right_.block(rows.begin, cols.begin, rows.size, cols.size);
    if (packed_) part.packed_ = address(words<E>(rows.begin), cols.begin);
    return part;
  }

  void pack() const {
    if (packed_) pack_part(right_, 0);
  }

  // Packs `part` in place of the rows from `row`, a multiple of kDepth.
  void pack_part(const Matrix& part, Index row) const {
    for (Index col = 0; col < part.cols; col += kCols) pack_panel(part, row, col);
  }

  // Run by the whole team, which waits until it is done.
  void pack_as_team() const {
    if (!packed_) return;
    share_out(ceil_div(right_.cols, kCols), [&](Index i) { pack_panel(right_, 0, i * kCols); });
    wait_for_team();
  }

  // Up to kBlockDepth words of the panel at `col`, for a product with so many left rows.
  Panel<E> at(Index word, Index col, Index left_rows, Word* scratch) const {
    if (packed_) return {address(word, col), kCols};
    const Index row = word * E::kDepth, cols = least(kCols, right_.cols - col);
    const Matrix part =
        right_.block(row, col, least(kBlockDepth * E::kDepth, right_.rows - row), cols);
    if (E::kDepth == 1 && part.dtype == E::kNative && part.col_step == 1) {
      const Word* data = static_cast<const Word*>(part.data);
      // For a tile or two, packing costs more than the strided reads that it saves.
      if (left_rows <= 2 * kTileRows && cols % kLanes<Word> == 0) return {data, part.row_step};
      // Otherwise the first tile packs the panel, in the shadow of its arithmetic.
      if (left_rows > kTileRows && cols == kCols) return {data, part.row_step, scratch};
    }
    pack_columns<E>(part, scratch, kCols);
    return {scratch, kCols};
  }

 private:
  Word* address(Index word, Index col) const {
    return packed_ + col / kCols * panel_size_ + word * kCols;
  }

  void pack_panel(const Matrix& part, Index row, Index col) const {
    pack_columns<E>(part.block(0, col, part.rows, least(kCols, part.cols - col)),
                    address(words<E>(row), col), kCols);
  }

  Matrix right_;
  Index panel_size_;
  Word* packed_;
};

}  // namespace mlff::MLFF_ISA
