// The CUDA kernels, as the module sees them.
#pragma once

#include "../common/subspace_fuse_call.h"

namespace mlff::cuda {

struct Launch {
  int device;
  Address stream;
  bool tf32;  // whether float32 products may round their operands to TF32
};

// Each function launches one kernel, and throws std::runtime_error if CUDA refuses. With a
// `workspace` of 0 it launches nothing. Either way it returns the bytes of workspace it needs.
Index fusion_forward(const FusionForward& call, const Launch& launch, Address workspace);
Index fusion_backward(const FusionBackward& call, const Launch& launch, Address workspace);

}  // namespace mlff::cuda
