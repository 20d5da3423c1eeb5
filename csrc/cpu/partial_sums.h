// A result that several jobs each have a part of. Parts are added in order, so that it repeats.
#pragma once

#include "product.h"

namespace mlff::MLFF_ISA {

template <class Real>
class PartialSums {
 public:
  // The result has contiguous rows, or is absent. If `in_place`, the first part is put there.
  PartialSums(Workspace& workspace, const Matrix& result, Index parts, bool in_place)
      : result_(result),
        in_place_(in_place),
        scratches_(result ? parts - in_place : 0),
        scratch_(workspace, scratches_, result.rows, result.cols) {}

  Output part(Index index) const {
    if (!result_ || index < in_place_) return {result_};
    return {scratch_.of(index - in_place_).view(result_.rows, result_.cols), true};
  }

  // Run by the whole team once every part is written. It does not wait at the end.
  void finish() const {
    if (!scratches_) return;
    share_out(result_.rows, [&](Index row) {
      const Rows<Real> sum = scratch_.of(0).from(row);
      if (in_place_) add_rows(result_.row_range(row, 1), sum);
      for (Index other = 1; other < scratches_; ++other)
        add_rows(scratch_.of(other).from(row).view(1, result_.cols), sum);
      write_rows(result_.row_range(row, 1), sum);
    });
  }

 private:
  Matrix result_;
  Index in_place_, scratches_;
  PerThread<Real> scratch_;
};

}  // namespace mlff::MLFF_ISA
