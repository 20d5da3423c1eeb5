// One thread's gradients of P = left * right, from a dP that exists only a block of rows at a time.
#pragma once

#include "product.h"

namespace mlff::MLFF_ISA {

template <class E>
class ProductGradients {
  using Real = typename E::Real;
  using Word = typename E::Word;

 public:
  // dRight is added to once for each chunk of rows. Longer chunks would leave the second cache.
  static constexpr Index kChunkBlocks = 2 + E::kDepth, kChunkRows = kChunkBlocks * kBlockRows;

  // `transposed` is right'. Either gradient may be absent. If `flipped`, grad_right takes
  // dRight' = dP' * left in place of dRight = left' * dP.
  ProductGradients(Workspace& workspace, const Matrix& left, const Panels<E>& transposed,
                   const Output& grad_left, const Output& grad_right, bool flipped)
      : left_(left),
        transposed_(transposed),
        grad_left_(grad_left),
        grad_right_(grad_right),
        flipped_(flipped),
        width_(transposed.rows()),
        blocks_({0, left.rows}),
        chunks_(ceil_div(blocks_.count, kChunkBlocks)),
        chunk_rows_(grad_right
                        ? least(left.rows, ceil_div(blocks_.count, chunks_) * blocks_.largest())
                        : 0),
        grad_p_(take_rows<Real>(workspace, least(left.rows, kBlockRows), width_)),
        product_(workspace, transposed, true),
        panels_(workspace, dense(nullptr, {}, chunk_rows_, flipped ? left.cols : width_), true),
        strips_(take_rows<Word>(
            workspace, (flipped ? ceil_div(width_, kBlockRows) : 1) * words<E>(chunk_rows_),
            kBlockRows)) {}

  // fill(rows, out, lookahead) writes a block of dP, and adds what it will read next to the
  // lookahead. amend(rows, tile) may change a tile of that block of grad_left before it is stored.
  template <class Fill, class Amend>
  void run(Fill fill, Amend amend) const {
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      const Range mine = share(blocks_.count, 1, chunks_, chunk);
      const Index first = blocks_[mine.begin].begin;
      Lookahead lookahead;
      for (Index index = mine.begin; index < mine.end(); ++index) {
        const Range rows = blocks_[index];
        lookahead = {};
        fill(rows, grad_p_, lookahead);
        lookahead.add_rows(left_, rows.end(), kBlockRows);
        if (grad_right_) pack(rows, rows.begin - first);
        if (grad_left_)
          product_.multiply(grad_p_.view(rows.size, width_), transposed_,
                            grad_left_.row_range(rows), lookahead,
                            [&](const Tile<Real>& tile) { amend(rows, tile); });
      }
      if (grad_right_) add_chunk({first, blocks_[mine.end() - 1].end() - first}, lookahead);
    }
  }

 private:
  // The chunk's transposed factor lies in strips of kBlockRows columns.
  Rows<Word> strip(Index col) const {
    return strips_.from(flipped_ ? col / kBlockRows * words<E>(chunk_rows_) : 0);
  }

  void pack_strip(const Matrix& part, Index row, Index col) const {
    pack_columns<E>(part.block(0, col, part.rows, least(kBlockRows, part.cols - col)),
                    strip(col)[words<E>(row)], strips_.step);
  }

  // Keeps a block, which is `row` rows into its chunk, for add_chunk.
  void pack(Range rows, Index row) const {
    const Matrix grad_p = grad_p_.view(rows.size, width_);
    panels_.pack_part(flipped_ ? left_.row_range(rows.begin, rows.size) : grad_p, row);
    for (Index col = 0; flipped_ && col < width_; col += kBlockRows) pack_strip(grad_p, row, col);
  }

  void add_chunk(Range chunk, Lookahead& lookahead) const {
    const Panels<E> panels = panels_.block({0, chunk.size}, {0, panels_.cols()});
    Output sums = grad_right_;
    sums.add = chunk.begin > 0;
    for (Index col = 0; col < sums.matrix.rows; col += kBlockRows) {
      const Range rows{col, least(kBlockRows, sums.matrix.rows - col)};
      if (!flipped_) pack_strip(left_.row_range(chunk.begin, chunk.size), 0, col);
      product_.multiply({strip(col).data, 1, strips_.step}, rows.size, panels, sums.row_range(rows),
                        lookahead, kNothing);
    }
  }

  Matrix left_;
  Panels<E> transposed_;
  Output grad_left_, grad_right_;
  bool flipped_;
  Index width_;
  Blocks blocks_;
  Index chunks_, chunk_rows_;
  Rows<Real> grad_p_;
  Product<E> product_;
  Panels<E> panels_;
  Rows<Word> strips_;
};

}  // namespace mlff::MLFF_ISA
