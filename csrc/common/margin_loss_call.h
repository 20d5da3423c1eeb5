// The arguments of the losses' three steps, which Python has checked. What they compute is set out
// in mlff_kernels/ops/loss_steps.py.
#pragma once

#include "matrix.h"

namespace mlff {

// A sample's scale and margin: its own class's logit is scale * (cos(multiplier θ + angle) -
// shift).
template <class Real>
struct Terms {
  Real scale, multiplier, angle, shift;
};

// A row's scores for some of the classes.
template <class Real>
struct Summary {
  Real target, peak, mass, moment, total;
};

// A row's log-sum-exp over all other classes, and the loss's slopes along its summary.
template <class Real>
struct Slopes {
  Real lse, along_target, along_lse, along_total;
};

// The numberings are shared with Outside in mlff_kernels/margins.py, and with REDUCTIONS.
enum class Outside : int { no_angle, unchanged, clamped, linear };
enum class Reduction : int { none, sum, mean };

// Untyped arrays are float32, or float64 if `dtype` is.
struct LossInputs {
  Dtype dtype;  // of the products
  Index samples, levels, classes;
  bool decides;  // whether each sample has a row for DF after its levels'
  const Index* labels;
  const void *terms, *loss_weight;  // [samples] and [classes]; either may be absent
  double scale, smoothing;          // the scale serves where there are no terms

  template <class Keywords>
  explicit LossInputs(const Keywords& in)
      : dtype(in.dtype("dtype")),
        samples(in.integer("samples")),
        levels(in.integer("levels")),
        classes(in.integer("classes")),
        decides(in.integer("decides")),
        labels(static_cast<const Index*>(in.address("labels"))),
        terms(in.address("terms")),
        loss_weight(in.address("loss_weight")),
        scale(in.number("scale")),
        smoothing(in.number("smoothing")) {}

  MLFF_INLINE Index rows_each() const { return levels + decides; }
};

// The work is cut into class_parts x sample_parts jobs, and one of the two is 1.
struct ScoringInputs : LossInputs {
  Matrix features, center, class_weight;  // no centre, one, or one for each sample
  Index class_parts, sample_parts;
  // Scores are kept in the class weights' gradient, and then in `spare`. Either may be absent.
  Matrix grad_class_weight;
  char* spare;
  Index spare_bytes;

  template <class Keywords>
  explicit ScoringInputs(const Keywords& in)
      : LossInputs(in),
        features(dense(in.address("features"), in.dtype("features_dtype"), samples * levels,
                       in.integer("d"))),
        center(dense(in.address("center"), in.dtype("center_dtype"), in.integer("centers"),
                     features.cols)),
        class_weight(dense(in.address("class_weight"), in.dtype("class_weight_dtype"), classes,
                           features.cols)),
        class_parts(in.integer("class_parts")),
        sample_parts(in.integer("sample_parts")),
        grad_class_weight(class_weight.like(in.address("grad_class_weight"))),
        spare(static_cast<char*>(in.address("spare"))),
        spare_bytes(in.integer("spare_bytes")) {}
};

struct ScoreClasses : ScoringInputs {
  void* summaries;  // [class_parts, samples, rows_each]

  template <class Keywords>
  explicit ScoreClasses(const Keywords& in)
      : ScoringInputs(in), summaries(in.address("summaries")) {}
};

struct FinishLoss : LossInputs {
  const void* summaries;  // [parts, samples, rows_each]
  Index parts, ignore_index;
  double multiplier, angle, shift;
  Outside outside;
  Reduction reduction;
  void *loss, *slopes, *term_slopes;  // the last may be absent

  template <class Keywords>
  explicit FinishLoss(const Keywords& in)
      : LossInputs(in),
        summaries(in.address("summaries")),
        parts(in.integer("class_parts")),
        ignore_index(in.integer("ignore_index")),
        multiplier(in.number("multiplier")),
        angle(in.number("angle")),
        shift(in.number("shift")),
        outside(Outside(in.integer("outside"))),
        reduction(Reduction(in.integer("reduction"))),
        loss(in.address("loss")),
        slopes(in.address("slopes")),
        term_slopes(in.address("term_slopes")) {}
};

// Both steps in one call, where nothing passes between them. The summaries are its scratch.
struct LossForward {
  ScoreClasses score;
  FinishLoss finish;

  template <class Keywords>
  explicit LossForward(const Keywords& in) : score(in), finish(in) {}
};

// Any gradient may be absent.
struct LossGradients : ScoringInputs {
  const void *slopes, *upstream;
  Index upstream_step;  // 0 if all samples share one
  Matrix grad_features, grad_center;

  template <class Keywords>
  explicit LossGradients(const Keywords& in)
      : ScoringInputs(in),
        slopes(in.address("slopes")),
        upstream(in.address("upstream")),
        upstream_step(in.integer("upstream_step")),
        grad_features(features.like(in.address("grad_features"))),
        grad_center(center.like(in.address("grad_center"))) {}
};

}  // namespace mlff
