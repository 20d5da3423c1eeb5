// Equations 11-13 from each row's target score and the log-sum-exp of its other scores, with the
// loss's slopes along both. It is a few operations a row, so one thread does it.
#pragma once

#include <algorithm>
#include <cmath>

#include "api.h"

namespace mlff::MLFF_ISA {

// The true class's score with its margin, and its slope along the score.
template <class Real>
struct Margined {
  Real score, slope;
};

template <class Real>
class ArcMargin {
 public:
  explicit ArcMargin(double m) : cos_(std::cos(m)), sin_(std::sin(m)), past_pi_(m * std::sin(m)) {}

  Margined<Real> operator()(Real cosine) const {
    if (!(cosine >= -cos_)) return {cosine - past_pi_, 1};
    const Real squared_sine = 1 - cosine * cosine;
    if (squared_sine <= 0) return {cosine * cos_, cos_};  // the root has no gradient at 0
    const Real sine = std::sqrt(squared_sine);
    return {cosine * cos_ - sine * sin_, cos_ + cosine / sine * sin_};
  }

 private:
  Real cos_, sin_, past_pi_;
};

template <class Real>
void cross_entropy(const CrossEntropy& call) {
  const Index samples = call.target.rows, each = call.target.cols;
  const auto *target = static_cast<Real*>(call.target.data),
             *lse = static_cast<Real*>(call.lse.data);
  Real *const loss = static_cast<Real*>(call.loss), *const along_target =
                                                        static_cast<Real*>(call.slopes);
  Real* const along_lse = along_target + samples * each;
  const Real scale = call.scale, margin = call.margin;
  const ArcMargin<Real> arc(call.margin);
  const Index cosines = call.arc ? most(1, each - 1) : 0;  // the last of several rows is DF's
  const Index counted = samples - std::count(call.labels, call.labels + samples, call.ignore_index);
  const Real divisor = call.reduction == Reduction::mean ? counted : 1;

  double total = 0;
  for (Index sample = 0, row = 0; sample < samples; ++sample) {
    double sum = 0;
    for (Index i = 0; i < each; ++i, ++row) {
      along_target[row] = along_lse[row] = 0;
      if (call.labels[sample] == call.ignore_index) continue;
      const Margined<Real> own =
          i < cosines ? arc(target[row]) : Margined<Real>{target[row] - margin, 1};
      // -log p = softplus(z). It forms no 1 - p, so it stays precise as p nears 1.
      const Real z = lse[row] - scale * own.score, small = std::exp(-std::abs(z));
      sum += (z > 0 ? z : 0) + std::log1p(small);
      along_lse[row] = (z > 0 ? 1 : small) / ((1 + small) * divisor);
      along_target[row] = -scale * own.slope * along_lse[row];
    }
    if (call.reduction == Reduction::none) loss[sample] = sum;
    total += sum;
  }
  if (call.reduction != Reduction::none) *loss = total / divisor;
}

}  // namespace mlff::MLFF_ISA
