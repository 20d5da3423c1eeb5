// The arguments of top_classes, from the addresses and sizes that Python has checked.
#pragma once

#include <array>

#include "matrix.h"

namespace mlff {

// Class weights have any dtype. Rows and scores are float32, or float64 if they are.
struct Ranking {
  using Addresses = std::array<Address, 4>;
  // rows, classes, d, the weights' dtype, the products' dtype, k
  using Sizes = std::array<Index, 6>;

  Dtype product_dtype;
  Matrix rows, class_weight, scores;
  Index* classes;

  Ranking(const Addresses& at, const Sizes& sizes)
      : product_dtype(Dtype(sizes[4])),
        rows(dense(at[0], Index(widened(product_dtype)), sizes[0], sizes[2])),
        class_weight(dense(at[1], sizes[3], sizes[1], sizes[2])),
        scores(dense(at[2], Index(rows.dtype), sizes[0], sizes[5])),
        classes(reinterpret_cast<Index*>(at[3])) {}
};

}  // namespace mlff
