// The gradients of P = left * right, from a dP that exists only a chunk of rows at a time.
#pragma once

#include "product.h"

namespace mlff::MLFF_ISA {

// With many rows, each thread takes a run of them and sums a dRight of its own, and no thread waits
// for another. With few, that would cost more than it saves, and the team shares each chunk.
// Either way every sum has a fixed order, so results repeat.
template <class E>
class ProductGradients {
  using Real = typename E::Real;

 public:
  // Either gradient may be absent. grad_left has contiguous rows; grad_right may be transposed.
  ProductGradients(Workspace& workspace, int threads, const Matrix& left, const Matrix& right,
                   const Matrix& grad_left, const Matrix& grad_right)
      : left_(left),
        grad_left_(grad_left),
        // dRight = left' * dP, or its transpose dP' * left: whichever has contiguous rows.
        flipped_(grad_right.col_step != 1),
        grad_right_(flipped_ ? grad_right.transposed() : grad_right),
        cols_(right.cols),
        crews_(left.rows >= threads * most(kBlockRows, left.cols) ? threads : 1),
        chunk_rows_(chunk_size(ceil_div(left.rows, crews_), cols_, threads / crews_)),
        summing_(grad_right && (crews_ > 1 || left.rows > chunk_rows_)),
        grad_p_(workspace, crews_, chunk_rows_, cols_),
        sums_(workspace, crews_, summing_ ? grad_right_.rows : 0, grad_right_.cols),
        to_left_(workspace, threads, right.transposed(),
                 grad_left && left.rows > kBlockRows ? 1 : 0),
        to_right_(
            workspace, threads,
            flipped_ ? left.row_range(0, chunk_rows_) : grad_p_.of(0).view(chunk_rows_, cols_),
            grad_right ? crews_ : 0) {}

  // Run by the whole team. fill(rows, out) writes at most kBlockRows rows of dP, reading those
  // rows of `source`. amend(tile) may change a tile of grad_left before it is stored.
  template <class Fill, class Amend>
  void run(const Matrix& source, Fill fill, Amend amend) const {
    fault_in(grad_left_);
    fault_in(grad_right_);
    to_left_.pack();
    if (crews_ == 1) {
      run_rows(Crew::team(), {0, left_.rows}, source, fill, amend);
    } else {
#pragma omp for schedule(static)
      for (int crew = 0; crew < crews_; ++crew)
        run_rows(Crew::alone(crew), share(left_.rows, 1, crews_, crew), source, fill, amend);
    }
    if (!summing_) return;
#pragma omp for schedule(static) nowait
    for (Index row = 0; row < grad_right_.rows; ++row) {
      for (int crew = 1; crew < crews_; ++crew)
        add_rows(sums_.of(crew).from(row).view(1, grad_right_.cols), sums_.of(0).from(row));
      write_rows(grad_right_.row_range(row, 1), sums_.of(0).from(row));
    }
  }

 private:
  // Equal chunks. Long ones touch dRight less often; a thread's part of dP stays under 2 MB if it
  // can.
  static Index chunk_size(Index rows, Index cols, Index threads) {
    const Index each = most(kBlockRows, least(kBlockDepth * E::kDepth, (1 << 19) / cols));
    return round_up(ceil_div(rows, ceil_div(rows, each * threads)), kTileRows);
  }

  template <class Fill, class Amend>
  void run_rows(Crew crew, Range all, const Matrix& source, Fill& fill, Amend& amend) const {
    for (Index first = all.begin; first < all.end(); first += chunk_rows_) {
      const Matrix left = left_.row_range(first, least(chunk_rows_, all.end() - first));
      const Matrix grad_p = grad_p_.of(crew.number).view(left.rows, cols_);
      const Index blocks = round_up(ceil_div(left.rows, kBlockRows), crew.size);
      const Range mine = crew.my_share(blocks), near = share(left.rows, 1, crew.size, crew.rank);
      for (Index block = mine.begin; block < mine.end(); ++block) {
        const Range rows = share(left.rows, kTileRows, blocks, block);
        if (!rows.size) continue;
        fill(Range{first + rows.begin, rows.size}, grad_p_.of(crew.number).from(rows.begin));
        const Matrix part = (flipped_ ? left : grad_p).row_range(rows.begin, rows.size);
        if (grad_right_) to_right_.pack_part(crew, part, rows.begin);
      }
      crew.wait();
      if (grad_left_)
        to_left_.multiply(crew, grad_p, {grad_left_.row_range(first, left.rows)},
                          rows_ahead(left, near.begin, near.size), kNothing, [&](Tile<Real> tile) {
                            tile.row += first;
                            amend(tile);
                          });
      const Matrix sums =
          summing_ ? sums_.of(crew.number).view(grad_right_.rows, grad_right_.cols) : grad_right_;
      if (grad_right_)
        to_right_.multiply(crew, (flipped_ ? grad_p : left).transposed(), {sums, first > all.begin},
                           rows_ahead(source, first + left.rows + near.begin, near.size), kNothing,
                           kNothing);
      crew.wait();
    }
  }

  Matrix left_, grad_left_;
  bool flipped_;
  Matrix grad_right_;
  Index cols_;
  int crews_;
  Index chunk_rows_;
  bool summing_;
  PerThread<Real> grad_p_, sums_;
  Product<E> to_left_, to_right_;
};

}  // namespace mlff::MLFF_ISA
