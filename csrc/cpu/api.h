// The kernels of one instruction set.
#pragma once

#include "../common/cross_entropy_call.h"
#include "../common/fusion_call.h"
#include "../common/margin_call.h"
#include "../common/ranking_call.h"
#include "../common/rows_call.h"

namespace mlff {

struct Kernels {
  void (*fusion_forward)(const FusionForward&, int threads);
  void (*fusion_backward)(const FusionBackward&, int threads);
  void (*scores_forward)(const ScoreForward&, int threads);
  void (*scores_backward)(const ScoreBackward&, int threads);
  void (*rows_forward)(const RowsForward&, int threads);
  void (*rows_backward)(const RowsBackward&, int threads);
  void (*cross_entropy)(const CrossEntropy&, int threads);
  void (*top_classes)(const Ranking&, int threads);
};

}  // namespace mlff
