// The losses' first step: a summary of each row's scores, from one product.
#pragma once

#include <limits>

#include "loss_job.h"

namespace mlff::MLFF_ISA {

template <class E>
class ScoreJob {
  using Real = typename E::Real;
  using V = Vec<Real>;
  using Label = typename LossJob<E>::Label;

  using Running = Summary<V>;  // of a vector of rows, for the classes so far

 public:
  ScoreJob(Workspace& workspace, const ScoreClasses& call, Index index)
      : job_(workspace, call, index),
        each_(call.rows_each()),
        summaries_(static_cast<Summary<Real>*>(call.summaries) +
                   (index % call.class_parts * call.samples + job_.samples.begin) * each_),
        panels_(workspace, job_.units.view(job_.rows, job_.d).transposed(), true),
        product_(workspace, panels_, call.class_weight.dtype == E::kNative),
        cosines_(take_rows<Real>(workspace, least(kBlockRows, job_.classes.size), job_.rows)),
        running_count_(ceil_div(job_.samples.size, kLanes<Real>) * each_),
        running_(workspace.take<Running>(running_count_)) {}

  void run() const {
    job_.read_samples();
    panels_.pack();
    const V lowest = splat(std::numeric_limits<Real>::lowest());
    std::fill_n(running_, running_count_, Running{V{}, lowest});
    const Blocks blocks({0, job_.classes.size});
    for (Index index = 0; index < blocks.count; ++index) {
      const Range block = blocks[index];
      Real inverse[kBlockRows];
      inverse_norms(job_.weight.row_range(block.begin, block.size), inverse);
      Lookahead lookahead;
      lookahead.add_rows(job_.weight, block.end(), kBlockRows);
      job_.kept.look_ahead(block, lookahead);
      job_.cosines(product_, panels_, block, inverse, cosines_, lookahead);
      job_.kept.save(block, cosines_);
      add_block(block);
    }
    for (Index sample = 0; sample < job_.samples.size; ++sample)
      for (Index row = 0, lane = sample % kLanes<Real>; row < each_; ++row) {
        const Running& state = running_[sample / kLanes<Real> * each_ + row];
        summaries_[sample * each_ + row] = {state.target[lane], state.peak[lane], state.mass[lane],
                                            state.moment[lane], state.total[lane]};
      }
  }

 private:
  // Lanes past the last sample hold other rows' scores, or anything. They are never written out.
  void add_block(Range block) const {
    const Index levels = job_.call.levels, samples = job_.samples.size;
    for (Index sample = 0; sample < samples; sample += kLanes<Real>) {
      Running* const states = running_ + sample / kLanes<Real> * each_;
      for (Index level = 0; level < levels; ++level)
        add_scores(block, sample, cosines_.from(0, level * samples + sample), states[level]);
      if (!job_.call.decides) continue;
      V decision[kBlockRows];
      job_.decide(cosines_, block.size, sample, kLanes<Real>, decision);
      add_scores(block, sample, {reinterpret_cast<Real*>(decision), kLanes<Real>}, states[levels]);
    }
  }

  void add_scores(Range block, Index sample, const Rows<Real> scores, Running& running) const {
    const V scale = load(job_.scales.data + sample);
    const V nothing = splat(-std::numeric_limits<Real>::infinity());
    const Vec<Label> own = load(job_.labels.data + sample) - Label(block.begin);
    Running state = running;
    V logits[kBlockRows], peak = state.peak;
    Vec<Label> label{};
    for (Index i = 0; i < block.size; ++i, label += 1) {
      const V score = load(scores[i]);
      state.target = own == label ? score : state.target;
      logits[i] = own == label ? nothing : score * scale;
      peak = logits[i] > peak ? logits[i] : peak;
    }
    V mass{}, moment{};
    for (Index i = 0; i < block.size; ++i) {
      const V term = exp<E::kRough>(logits[i] - peak);
      mass += term;
      moment += term * load(scores[i]);
    }
    if (job_.call.smoothing) {
      V total{};
      for (Index i = 0; i < block.size; ++i)
        total += own == Label(i) ? V{} : load(scores[i]) * job_.loss_weight(block.begin + i);
      state.total += total;
    }
    const V shrink = exp(state.peak - peak);
    running = {state.target, peak, state.mass * shrink + mass, state.moment * shrink + moment,
               state.total};
  }

  LossJob<E> job_;
  Index each_;
  Summary<Real>* summaries_;
  Panels<E> panels_;
  Product<E> product_;
  Rows<Real> cosines_;
  Index running_count_;
  Running* running_;
};

}  // namespace mlff::MLFF_ISA
