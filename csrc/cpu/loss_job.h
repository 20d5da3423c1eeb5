// What both passes of a loss know of one job: some samples against some classes.
//
// Scores are computed as classes x rows. The class weights are then the left operand, which needs
// no packing, and what is gathered over classes runs down the vectors' lanes instead of across
// them. Rows are ordered by level, then by sample, so that DF is a sum of whole vectors.
#pragma once

#include "features.h"
#include "kept_scores.h"
#include "product.h"

namespace mlff::MLFF_ISA {

// Calls body(level, feature, center) for each feature of a sample. `center` is a scratch row, which
// holds the centre already unless each sample has its own.
template <class Real, class Body>
MLFF_INLINE void for_each_level(const ScoringInputs& call, Index sample, Rows<Real> center,
                                Body body) {
  const Index d = call.features.cols, levels = call.levels;
  if (call.center.rows > 1) read_rows(call.center.row_range(sample, 1), center);
  with_data<Real>(call.features, [&](auto* features) MLFF_LAMBDA {
    for (Index level = 0; level < levels; ++level)
      body(level, features + (sample * levels + level) * d, call.decides ? center.data : nullptr);
  });
}

template <class E>
struct LossJob {
  using Real = typename E::Real;
  using Label = Element<Mask<Vec<Real>>>;

  const ScoringInputs& call;
  Range classes, samples;
  Index rows, d;
  Matrix weight;  // of this job's classes, which are numbered from 0 below
  KeptScores<Real> kept;
  Rows<Real> center, units;  // units: the features at length 1
  Measures<Real>* measures;  // [samples, levels]
  // A lane for each sample. Lanes past the last have a scale and a dw of 0.
  Rows<Real> scales, dw;
  Rows<Label> labels;

  LossJob(Workspace& workspace, const ScoringInputs& call, Index index)
      : call(call),
        classes(share(call.classes, 1, call.class_parts, index % call.class_parts)),
        samples(share(call.samples, 1, call.sample_parts, index / call.class_parts)),
        rows(samples.size * call.levels),
        d(call.features.cols),
        weight(call.class_weight.row_range(classes.begin, classes.size)),
        kept(call, rows, call.sample_parts > 1 ? samples : classes,
             call.sample_parts > 1 ? call.samples : call.classes),
        center(take_rows<Real>(workspace, 1, d)),
        units(take_rows<Real>(workspace, rows, d)),
        measures(workspace.take<Measures<Real>>(rows)),
        scales(take_rows<Real>(workspace, 1, samples.size)),
        dw(take_rows<Real>(workspace, call.levels, samples.size)),
        labels(take_rows<Label>(workspace, 1, samples.size)) {}

  void read_samples() const {
    fill_rows<Real>(scales, 1, 0);
    fill_rows<Real>(dw, call.levels, 0);
    fill_rows<Label>(labels, 1, -1);
    if (call.decides) read_rows(call.center.row_range(0, 1), center);
    const auto* terms = static_cast<const Terms<Real>*>(call.terms);
    for (Index i = 0, sample = samples.begin; i < samples.size; ++i, ++sample) {
      scales.data[i] = terms ? terms[sample].scale : call.scale;
      if (call.labels[sample] >= classes.begin && call.labels[sample] < classes.end())
        labels.data[i] = call.labels[sample] - classes.begin;
      for_each_level(call, sample, center,
                     [&](Index level, auto* feature, const Real* center) MLFF_LAMBDA {
                       measures[i * call.levels + level] = measure(feature, center, d);
                     });
      // A loop of its own, so that the levels' roots and exponentials overlap.
      for_each_level(call, sample, center,
                     [&](Index level, auto* feature, const Real*) MLFF_LAMBDA {
                       const Measures<Real> found = measures[i * call.levels + level];
                       Real* const unit = units[level * samples.size + i];
                       dw[level][i] = found.dw;
                       for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
                         store(unit + col, read(feature + col, count) * found.inverse);
                       });
                     });
    }
  }

  // The cosines of a block of classes, whose inverse norms are given, to all rows.
  void cosines(const Product<E>& product, const Panels<E>& transposed_units, Range block,
               const Real* inverse, Rows<Real> out, Lookahead& lookahead) const {
    const auto normalize = [&](const Tile<Real>& tile) {
      const Rows<Real> values = tile.values;
      for (Index i = 0, count = tile.rows, cols = tile.cols; i < count; ++i) {
        const Real factor = inverse[tile.row + i];
        for (Index col = 0; col < cols; col += kLanes<Real>)
          store(values[i] + col, load(values[i] + col) * factor);
      }
    };
    product.multiply(weight.row_range(block.begin, block.size), transposed_units,
                     {out.view(block.size, rows), true}, lookahead, normalize);
  }

  // Equation 5 for `count` classes, and the `lanes` samples from `sample`.
  MLFF_INLINE void decide(const Rows<Real> cosines, Index count, Index sample, Index lanes,
                          Vec<Real>* decision) const {
    for (Index level = 0, levels = call.levels; level < levels; ++level) {
      const Vec<Real> factor = load(dw[level] + sample);
      const Rows<Real> scores = cosines.from(0, level * samples.size + sample);
      for (Index i = 0; i < count; ++i)
        decision[i] = (level ? decision[i] : Vec<Real>{}) + factor * read(scores[i], lanes);
    }
  }

  Real loss_weight(Index index) const {
    return call.loss_weight ? static_cast<const Real*>(call.loss_weight)[classes.begin + index] : 1;
  }
};

}  // namespace mlff::MLFF_ISA
