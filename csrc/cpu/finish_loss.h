// The losses' second step: equations 11-13 from each row's summaries, with the loss's slopes.
#pragma once

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "team.h"

namespace mlff::MLFF_ISA {

// The true class's score with its margin, and its slopes along the cosine and the margin's terms.
template <class Real>
struct Margined {
  Real score, along_cosine, along_multiplier, along_angle;
};

// As with_margin in mlff_kernels/reference.py.
template <class Real>
Margined<Real> with_margin(Real cosine, const Terms<Real>& m, Outside outside) {
  if (outside == Outside::no_angle) return {cosine - m.angle - m.shift, 1, 0, -1};
  const Real squared_sine = 1 - cosine * cosine;
  const Real sine = squared_sine > 0 ? std::sqrt(squared_sine) : 0;
  const Real theta = std::acos(std::clamp<Real>(cosine, -1, 1));
  const Real turn = (m.multiplier - 1) * theta + m.angle;
  const Real turn_cos = std::cos(turn), turn_sin = std::sin(turn);
  const bool past_pi = theta + turn > Real(M_PI);
  if (outside == Outside::clamped && (past_pi || theta + turn < 0))
    return {(past_pi ? -1 : 1) - m.shift, 0, 0, 0};
  if (outside == Outside::linear && past_pi)
    return {cosine - m.angle * std::sin(m.angle) - m.shift, 1, 0,
            -std::sin(m.angle) - m.angle * std::cos(m.angle)};
  const Real along_turn = -(cosine * turn_sin + sine * turn_cos);
  // The root has no gradient at 0.
  const Real through_sine =
      sine > 0 ? (cosine * turn_sin - along_turn * (m.multiplier - 1)) / sine : 0;
  return {cosine * turn_cos - sine * turn_sin - m.shift, turn_cos + through_sine,
          along_turn * theta, along_turn};
}

// A third of std::log1p's time: the plain logarithm, with the rounding of 1 + x undone.
template <class Real>
MLFF_INLINE Real log_one_plus(Real x) {
  const Real rounded = (1 + x) - 1;
  return rounded == 0 ? x : std::log(1 + x) * (x / rounded);
}

template <class Real>
Summary<Real> merged(const Summary<Real>* first, Index parts, Index step) {
  if (parts == 1) return *first;
  Summary<Real> all{0, first->peak};
  for (Index part = 1; part < parts; ++part) all.peak = std::max(all.peak, first[part * step].peak);
  for (Index part = 0; part < parts; ++part) {
    const Summary<Real>& one = first[part * step];
    const Real shrink = std::exp(one.peak - all.peak);
    all = {all.target + one.target, all.peak, all.mass + shrink * one.mass,
           all.moment + shrink * one.moment, all.total + one.total};
  }
  return all;
}

template <class Real>
class LossFinisher {
 public:
  LossFinisher(Workspace& workspace, const FinishLoss& call)
      : call_(call),
        losses_(call.reduction == Reduction::none ? static_cast<Real*>(call.loss)
                                                  : workspace.take<Real>(call.samples)) {
    double counted = 0, all_weight = call.loss_weight && call.smoothing ? 0 : call.classes;
    for (Index label = 0; call.loss_weight && call.smoothing && label < call.classes; ++label)
      all_weight += weight_of(label);
    for (Index sample = 0; sample < call.samples; ++sample) {
      const Index label = call.labels[sample];
      if (label == call.ignore_index) continue;
      if (label < 0 || label >= call.classes) throw std::out_of_range("a label names no class");
      counted += weight_of(label);
    }
    all_weight_ = all_weight;
    divisor_ = call.reduction == Reduction::mean ? counted : 1;
  }

  void run(Range samples) const {
    for (Index sample = samples.begin; sample < samples.end(); ++sample) run(sample);
  }

  // After every sample has been run.
  void reduce() const {
    if (call_.reduction != Reduction::none)
      *static_cast<Real*>(call_.loss) =
          std::accumulate(losses_, losses_ + call_.samples, 0.0) / divisor_;
  }

 private:
  Real weight_of(Index label) const {
    return call_.loss_weight ? static_cast<const Real*>(call_.loss_weight)[label] : 1;
  }

  MLFF_INLINE void run(Index sample) const {
    const FinishLoss& call = call_;
    const Index samples = call.samples, each = call.rows_each();
    const auto* summaries = static_cast<const Summary<Real>*>(call.summaries);
    const auto* terms = static_cast<const Terms<Real>*>(call.terms);
    const Terms<Real> shared{Real(call.scale), Real(call.multiplier), Real(call.angle),
                             Real(call.shift)};
    const Real spread = call.smoothing / call.classes;  // what smoothing gives each class
    const Index label = call.labels[sample];
    const bool ignored = label == call.ignore_index;
    const Terms<Real> m = terms ? terms[sample] : shared;
    // Smoothed and weighted, a label gives `on_own` to its class and `on_others` to the rest. A
    // row's loss is (on_own + on_others) * -log p + on_others * its own logit - spread * scale *
    // total.
    const Real weight = ignored ? 0 : weight_of(label);
    const Real on_own = (1 - call.smoothing + spread) * weight;
    const Real on_others = spread * (all_weight_ - weight);
    Real loss = 0;
    Terms<Real> along{};
    for (Index i = 0, row = sample * each; i < each; ++i, ++row) {
      const Summary<Real> scores = merged(summaries + row, call.parts, samples * each);
      const Real lse = scores.peak + std::log(scores.mass);
      const Real mean = scores.mass > 0 ? scores.moment / scores.mass : 0;
      Slopes<Real>& slopes = static_cast<Slopes<Real>*>(call.slopes)[row];
      slopes = {lse, 0, 0, 0};
      if (ignored) continue;
      // DF is no cosine, so it has no angle.
      const auto own =
          with_margin(scores.target, m, i < call.levels ? call.outside : Outside::no_angle);
      // -log p = softplus(z). It forms no 1 - p, so it stays precise as p nears 1.
      const Real logit = m.scale * own.score, z = lse - logit;
      const Real small = std::exp(-std::abs(z)), nll = (z > 0 ? z : 0) + log_one_plus(small);
      loss += (on_own + on_others) * nll + on_others * logit - spread * m.scale * scores.total;
      const Real unit = 1 / ((1 + small) * divisor_);
      const Real p = (z > 0 ? small : 1) * unit, not_p = (z > 0 ? 1 : small) * unit;
      const Real along_lse = (on_own + on_others) * not_p;
      const Real along_logit = on_others * p - on_own * not_p, along_own = m.scale * along_logit;
      const Real along_total = -spread / divisor_;
      slopes = {lse, along_own * own.along_cosine, along_lse, along_total * m.scale};
      along.scale += along_lse * mean + along_logit * own.score + along_total * scores.total;
      along.multiplier += along_own * own.along_multiplier;
      along.angle += along_own * own.along_angle;
      along.shift -= along_own;
    }
    losses_[sample] = loss;
    if (call.term_slopes) static_cast<Terms<Real>*>(call.term_slopes)[sample] = along;
  }

  const FinishLoss& call_;
  Real* losses_;
  Real all_weight_, divisor_;
};

}  // namespace mlff::MLFF_ISA
