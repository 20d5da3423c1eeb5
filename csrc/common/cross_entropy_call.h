// The arguments of the losses' last step, from the addresses and sizes that Python has checked.
#pragma once

#include <array>

#include "matrix.h"

namespace mlff {

enum class Reduction : int { none, sum, mean };

// All but the labels are float32, or all are float64.
struct CrossEntropy {
  using Addresses = std::array<Address, 5>;
  // samples, rows for each, dtype, whether the margin is an angle, reduction, ignore_index
  using Sizes = std::array<Index, 6>;

  Matrix target, lse;  // [samples, rows for each]
  const Index* labels;
  void *loss, *slopes;
  bool arc;
  Reduction reduction;
  Index ignore_index;
  double scale, margin;

  CrossEntropy(const Addresses& at, const Sizes& sizes, double scale, double margin)
      : target(dense(at[0], sizes[2], sizes[0], sizes[1])),
        lse(target.like(at[1])),
        labels(reinterpret_cast<const Index*>(at[2])),
        loss(reinterpret_cast<void*>(at[3])),
        slopes(reinterpret_cast<void*>(at[4])),
        arc(sizes[3]),
        reduction(Reduction(sizes[4])),
        ignore_index(sizes[5]),
        scale(scale),
        margin(margin) {}
};

}  // namespace mlff
