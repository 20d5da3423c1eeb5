// Where one job leaves its first classes' scores for the backward pass.
#pragma once

#include "team.h"
#include "tile.h"

namespace mlff::MLFF_ISA {

// They go to the job's part of the class weights' gradient, and then to its part of the spare
// memory. In the gradient, a class's scores never start before its own row. So the backward pass,
// which goes through the classes in order, has read whatever it overwrites.
template <class Real>
class KeptScores {
 public:
  // The job has `rows` scores for each class, and this `share` of all `total` classes or samples.
  KeptScores(const ScoringInputs& call, Index rows, Range share, Index total)
      : rows_(rows),
        fixed_(call.dtype != kDtype<Real>),
        bytes_(rows * (fixed_ ? sizeof(Fixed16) : sizeof(Real))) {
    const Matrix& gradient = call.grad_class_weight;
    const Index own_row = call.sample_parts == 1 ? gradient.cols * gradient.item_size() : 0;
    const auto region = [&](void* data, Index bytes, Index step) {
      const Index each = bytes / total;
      return Region{static_cast<char*>(data) + each * share.begin, step, each * share.size / step};
    };
    free_ = region(gradient.data, gradient.bytes(), most(bytes_, own_row));
    spare_ = region(call.spare, call.spare_bytes, bytes_);
  }

  // How many of these classes, numbered within the job, are kept.
  Index count(Range classes) const {
    return std::clamp<Index>(free_.classes + spare_.classes - classes.begin, 0, classes.size);
  }

  void save(Range classes, Rows<Real> cosines) const {
    for_each_part(classes, [&](auto* at, Index i, Index col, Index count)
                               MLFF_LAMBDA { write(at, load(cosines[i] + col), count); });
  }

  void restore(Range classes, Rows<Real> cosines) const {
    for_each_part(classes, [&](auto* at, Index i, Index col, Index count)
                               MLFF_LAMBDA { store(cosines[i] + col, read(at, count)); });
  }

  void look_ahead(Range classes, Lookahead& lookahead) const {
    const Index kept = count(classes), first = classes.begin;
    if (!kept) return;
    const Index last = first < free_.classes ? least(first + kept, free_.classes) : first + kept;
    lookahead.add(address(first), address(last - 1) + bytes_ - address(first));
  }

 private:
  struct Region {
    char* data;
    Index step, classes;
  };

  char* address(Index index) const {
    return index < free_.classes ? free_.data + index * free_.step
                                 : spare_.data + (index - free_.classes) * spare_.step;
  }

  template <class Body>
  MLFF_INLINE void for_each_part(Range classes, Body body) const {
    const auto as = [&](auto stored) MLFF_LAMBDA {
      for (Index i = 0, kept = count(classes), rows = rows_; i < kept; ++i) {
        auto* const scores = reinterpret_cast<decltype(stored)*>(address(classes.begin + i));
        for_each_vector<kLanes<Real>>(
            rows, [&](Index col, Index count) MLFF_LAMBDA { body(scores + col, i, col, count); });
      }
    };
    if constexpr (std::is_same_v<Real, float>)
      if (fixed_) return as(Fixed16{});
    as(Real{});
  }

  Index rows_;
  bool fixed_;  // half-precision products lose more than 16 bits of fixed point do
  Index bytes_;
  Region free_, spare_;
};

}  // namespace mlff::MLFF_ISA
