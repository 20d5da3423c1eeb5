// The kernels of one instruction set.
#pragma once

#include "../common/fusion_call.h"
#include "../common/margin_call.h"

namespace mlff {

struct Kernels {
  void (*fusion_forward)(const FusionForward&, int threads);
  void (*fusion_backward)(const FusionBackward&, int threads);
  void (*scores_forward)(const ScoreForward&, int threads);
  void (*scores_backward)(const ScoreBackward&, int threads);
};

}  // namespace mlff
