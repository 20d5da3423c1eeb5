// The arguments of class_scores, from the addresses and sizes that Python has checked.
#pragma once

#include <array>

#include "matrix.h"

namespace mlff {

// Class weights and their gradient have any dtype. All else is float32, or float64 if they are.
struct ScoreInputs {
  using Sizes = std::array<Index, 5>;  // rows, classes, d, the weights' dtype, the products' dtype

  Dtype product_dtype;
  Matrix rows, class_weight;
  const Index* labels;
  double scale;
  Matrix lse, inverse_norms;  // written forward, read backward

  ScoreInputs(const Address* at, const Sizes& sizes, double scale)
      : product_dtype(Dtype(sizes[4])),
        rows(dense(at[0], Index(widened(product_dtype)), sizes[0], sizes[2])),
        class_weight(dense(at[1], sizes[3], sizes[1], sizes[2])),
        labels(reinterpret_cast<const Index*>(at[2])),
        scale(scale),
        lse(dense(at[3], Index(rows.dtype), 1, sizes[0])),
        inverse_norms(dense(at[4], Index(rows.dtype), 1, sizes[1])) {}
};

struct ScoreForward : ScoreInputs {
  using Addresses = std::array<Address, 6>;

  Matrix target;

  ScoreForward(const Addresses& at, const Sizes& sizes, double scale)
      : ScoreInputs(at.data(), sizes, scale), target(lse.like(at[5])) {}
};

// Either of the last two gradients may be absent.
struct ScoreBackward : ScoreInputs {
  using Addresses = std::array<Address, 9>;

  Matrix grad_target, grad_lse, grad_rows, grad_class_weight;

  ScoreBackward(const Addresses& at, const Sizes& sizes, double scale)
      : ScoreInputs(at.data(), sizes, scale),
        grad_target(lse.like(at[5])),
        grad_lse(lse.like(at[6])),
        grad_rows(rows.like(at[7])),
        grad_class_weight(class_weight.like(at[8])) {}
};

}  // namespace mlff
