// Every row's cosine to every class weight, a tile at a time.
//
// Scores are computed as classes x rows. The class weights are then the left operand, which needs
// no packing, and what is gathered over classes runs down the vectors' lanes instead of across
// them.
#pragma once

#include "lengths.h"
#include "product.h"

namespace mlff::MLFF_ISA {

template <class E>
class Cosines {
  using Real = typename E::Real;

 public:
  Cosines(Workspace& workspace, int threads, const Matrix& rows, const Matrix& class_weight)
      : weight_(class_weight),
        product_(workspace, threads, rows.transposed(), 1),
        inverse_(workspace, threads, 1, kBlockRows) {}

  // Run by the whole team, which does not wait at the end. In finish(tile, factors), the cosines of
  // class tile.row + i are tile.values[i] times factors[i], which is 1 / |class weight|.
  template <class Finish>
  void run(Finish finish) const {
    Real* const inverse = inverse_.mine().data;
    Index first_class = 0;
    const auto begin = [&](Range classes, Lookahead& lookahead) {
      first_class = classes.begin;
      inverse_norms(weight_.row_range(classes.begin, classes.size), inverse);
      lookahead = rows_ahead(weight_, classes.end(), kBlockRows);
    };
    product_.pack();
    product_.multiply(Crew::team(), weight_, {}, {}, begin, [&](const Tile<Real>& tile) {
      finish(tile, inverse + (tile.row - first_class));
    });
  }

 private:
  Matrix weight_;
  Product<E> product_;
  PerThread<Real> inverse_;
};

}  // namespace mlff::MLFF_ISA
