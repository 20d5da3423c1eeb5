// The kernels of one instruction set.
#pragma once

#include "../common/fusion_call.h"

namespace mlff {

struct Kernels {
  void (*fusion_forward)(const FusionForward&, int threads);
  void (*fusion_backward)(const FusionBackward&, int threads);
};

}  // namespace mlff
