// The arguments of the rows operator, from the addresses and sizes that Python has checked.
#pragma once

#include <array>

#include "matrix.h"

namespace mlff {

// The features, the centre and their gradients have any dtype. The result and its gradient are
// float32, or float64 if the features are.
struct RowsInputs {
  // samples, levels, d, the features' dtype, the centre's dtype, whether only weights are wanted
  using Sizes = std::array<Index, 6>;

  Index samples, levels;
  bool weights_only;
  Matrix features, center;  // the centre may be absent
  Matrix result;            // written forward; backward, its gradient

  RowsInputs(const Address* at, const Sizes& sizes)
      : samples(sizes[0]),
        levels(sizes[1]),
        weights_only(sizes[5]),
        features(dense(at[0], sizes[3], samples * levels, sizes[2])),
        center(dense(at[1], sizes[4], 1, sizes[2])),
        result(dense(at[2], Index(widened(features.dtype)), samples * rows_each(),
                     weights_only ? 1 : sizes[2])) {}

  bool decides() const { return center && !weights_only; }
  Index rows_each() const { return levels + decides(); }
};

struct RowsForward : RowsInputs {
  using Addresses = std::array<Address, 3>;

  RowsForward(const Addresses& at, const Sizes& sizes) : RowsInputs(at.data(), sizes) {}
};

// Either gradient may be absent.
struct RowsBackward : RowsInputs {
  using Addresses = std::array<Address, 5>;

  Matrix grad_features, grad_center;

  RowsBackward(const Addresses& at, const Sizes& sizes)
      : RowsInputs(at.data(), sizes),
        grad_features(features.like(at[3])),
        grad_center(center.like(at[4])) {}
};

}  // namespace mlff
