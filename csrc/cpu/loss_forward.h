// The losses' forward pass: each of its two steps by itself, for class shards, and both together.
#pragma once

#include "finish_loss.h"
#include "score_classes.h"

namespace mlff::MLFF_ISA {

// Runs every job, and then after(index, count) for each.
template <class E, class After>
void run_score_jobs(Workspace& workspace, const ScoreClasses& call, int threads, After after) {
  const Index count = call.class_parts * call.sample_parts;
  const auto jobs = make_each(count, [&](Index i) { return ScoreJob<E>(workspace, call, i); });
  expect_fresh(call.grad_class_weight);
  mlff::expect_fresh(call.spare, call.spare_bytes);
  in_team(count > 1 ? threads : 1, [&] {
    share_out(count, [&](Index index) { jobs[index].run(); });
    // A job that has all classes needs no other's summaries, and both loops give it one thread.
    if (call.class_parts > 1) wait_for_team();
    share_out(count, [&](Index index) { after(index, count); });
  });
}

template <class E>
void score_classes(const ScoreClasses& call, int threads) {
  Workspace workspace;
  run_score_jobs<E>(workspace, call, threads, kNothing);
}

template <class Real>
void finish_loss(const FinishLoss& call, int) {
  Workspace workspace;
  const LossFinisher<Real> finisher(workspace, call);
  finisher.run({0, call.samples});
  finisher.reduce();
}

template <class E>
void loss_forward(LossForward call, int threads) {
  using Real = typename E::Real;
  const Index samples = call.score.samples;
  Workspace workspace;
  call.finish.summaries = call.score.summaries =
      workspace.take<Summary<Real>>(call.score.class_parts * samples * call.score.rows_each());
  const LossFinisher<Real> finisher(workspace, call.finish);
  run_score_jobs<E>(workspace, call.score, threads, [&](Index index, Index count) {
    finisher.run(share(samples, 1, count, index));
  });
  finisher.reduce();
}

}  // namespace mlff::MLFF_ISA
