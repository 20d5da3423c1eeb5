// The arguments of top_classes, which Python has checked.
#pragma once

#include "matrix.h"

namespace mlff {

// Products are in `dtype`. Scores are float32, or float64 if that is. The centre may be absent.
struct TopClasses {
  Dtype dtype;
  Index samples, levels;
  Matrix features, center, class_weight, scores;
  Index* classes;

  template <class Keywords>
  explicit TopClasses(const Keywords& in)
      : dtype(in.dtype("dtype")),
        samples(in.integer("samples")),
        levels(in.integer("levels")),
        features(dense(in.address("features"), in.dtype("features_dtype"), samples * levels,
                       in.integer("d"))),
        center(dense(in.address("center"), in.dtype("center_dtype"), 1, features.cols)),
        class_weight(dense(in.address("class_weight"), in.dtype("class_weight_dtype"),
                           in.integer("class_count"), features.cols)),
        scores(dense(in.address("scores"), widened(dtype), samples, in.integer("k"))),
        classes(static_cast<Index*>(in.address("classes"))) {}
};

}  // namespace mlff
