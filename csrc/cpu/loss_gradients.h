// The losses' backward pass: two products, and a third for classes whose scores were not kept.
#pragma once

#include "loss_job.h"
#include "partial_sums.h"
#include "product_gradients.h"

namespace mlff::MLFF_ISA {

template <class E>
class GradientJob {
  using Real = typename E::Real;
  using V = Vec<Real>;
  using Label = typename LossJob<E>::Label;
  static constexpr int kGroup = kLanes<Real>;  // classes at a time

  // For a vector of rows: their slopes times the upstream gradient, and the gradient of dw.
  struct Lanes {
    V lse, along_target, along_others, along_total, grad_dw;
  };

 public:
  GradientJob(Workspace& workspace, const LossGradients& call, Index index,
              const Output& grad_class_weight)
      : call_(call),
        job_(workspace, call, index),
        each_(call.rows_each()),
        recomputes_(job_.kept.count({0, job_.classes.size}) < job_.classes.size),
        units_(workspace, units(), bool(grad_class_weight)),
        transposed_units_(workspace, units().transposed(), recomputes_),
        product_(workspace, transposed_units_, call.class_weight.dtype == E::kNative),
        // Once the units are packed, their gradient takes their place.
        gradients_(workspace, job_.weight, units_, grad_class_weight.row_range(job_.classes),
                   call.grad_features || call.grad_center ? Output{units(), true} : Output{}, true),
        lanes_count_(ceil_div(job_.samples.size, kLanes<Real>) * each_),
        lanes_(workspace.take<Lanes>(lanes_count_)) {}

  void run() const {
    job_.read_samples();
    read_slopes();
    units_.pack();
    transposed_units_.pack();
    // Normalising a class weight w takes radial * w from its gradient.
    Real inverse[kBlockRows], radial[kBlockRows];
    const auto fill = [&](Range block, Rows<Real> scores, Lookahead& lookahead) {
      inverse_norms(job_.weight.row_range(block.begin, block.size), inverse);
      job_.kept.look_ahead({block.end(), least(kBlockRows, job_.classes.size - block.end())},
                           lookahead);
      if (const Index kept = job_.kept.count(block); kept < block.size)
        job_.cosines(product_, transposed_units_, {block.begin + kept, block.size - kept},
                     inverse + kept, scores.from(kept), lookahead);
      for (Index i = 0; i < block.size; i += kGroup) {
        const Range group{block.begin + i, least(kGroup, block.size - i)};
        job_.kept.restore(group, scores.from(i));
        const V along = differentiate(group, inverse + i, scores.from(i));
        store(radial + i, along * load(inverse + i));
      }
    };
    gradients_.run(fill, [&](Range block, const Tile<Real>& tile) {
      const Index d = job_.d, rows = tile.rows, cols = tile.cols;
      const Rows<Real> values = tile.values;
      const Real* const factors = radial + tile.row;
      with_data<Real>(job_.weight, [&](const auto* weight) MLFF_LAMBDA {
        weight += (block.begin + tile.row) * d + tile.col;
        for_each_vector<kLanes<Real>>(cols, [&](Index col, Index count) MLFF_LAMBDA {
          for (Index i = 0; i < rows; ++i)
            store(values[i] + col,
                  load(values[i] + col) - factors[i] * read(weight + i * d + col, count));
        });
      });
    });
  }

  // After `run`: this job's part of the gradients of a feature at length 1, and of its dw.
  Rows<Real> grad_unit(Index sample, Index level) const {
    return job_.units.from(level * job_.samples.size + sample - job_.samples.begin);
  }
  Real grad_dw(Index sample, Index level) const {
    const Index i = sample - job_.samples.begin;
    return lanes_[i / kLanes<Real> * each_ + level].grad_dw[i % kLanes<Real>];
  }
  Measures<Real> measures(Index sample, Index level) const {
    return job_.measures[(sample - job_.samples.begin) * call_.levels + level];
  }
  const LossJob<E>& job() const { return job_; }

 private:
  Matrix units() const { return job_.units.view(job_.rows, job_.d); }

  void read_slopes() const {
    std::fill_n(lanes_, lanes_count_, Lanes{});
    for (Index i = 0, sample = job_.samples.begin; i < job_.samples.size; ++i, ++sample) {
      const Real upstream = static_cast<const Real*>(call_.upstream)[sample * call_.upstream_step];
      for (Index row = 0, lane = i % kLanes<Real>; row < each_; ++row) {
        const auto slopes = static_cast<const Slopes<Real>*>(call_.slopes)[sample * each_ + row];
        Lanes& to = lanes_[i / kLanes<Real> * each_ + row];
        to.lse[lane] = slopes.lse;
        to.along_target[lane] = upstream * slopes.along_target;
        to.along_others[lane] = upstream * slopes.along_lse * job_.scales.data[i];
        to.along_total[lane] = upstream * slopes.along_total;
      }
    }
  }

  // Replaces a group's cosines with the gradient of its products. Returns each class's sum of
  // that gradient times the cosine.
  V differentiate(Range group, const Real* inverse, const Rows<Real> scores) const {
    const Index levels = call_.levels, samples = job_.samples.size;
    const bool decides = call_.decides;
    Real weights[kGroup];
    for (Index i = 0; i < group.size; ++i) weights[i] = job_.loss_weight(group.begin + i);
    V along[kGroup] = {}, grad_decision[kGroup] = {};
    for_each_vector<kLanes<Real>>(samples, [&](Index sample, Index count) MLFF_LAMBDA {
      Lanes* const rows = lanes_ + sample / kLanes<Real> * each_;
      const V scale = load(job_.scales.data + sample);
      const Vec<Label> own = load(job_.labels.data + sample) - Label(group.begin);
      const auto gradient = [&](const Lanes& row, V score, Index i) MLFF_LAMBDA {
        const V other = row.along_others * exp<E::kRough>(score * scale - row.lse) +
                        row.along_total * weights[i];
        return own == Label(i) ? row.along_target : other;
      };
      if (decides) {
        job_.decide(scores, group.size, sample, count, grad_decision);
        const Lanes row = rows[levels];
        for (Index i = 0; i < group.size; ++i)
          grad_decision[i] = gradient(row, grad_decision[i], i);
      }
      for (Index level = 0; level < levels; ++level) {
        const Rows<Real> at = scores.from(0, level * samples + sample);
        const V dw = load(job_.dw[level] + sample);
        Lanes row = rows[level];
        for (Index i = 0; i < group.size; ++i) {
          const V cosine = read(at[i], count);
          V grad = gradient(row, cosine, i);
          if (decides) {
            grad += dw * grad_decision[i];
            row.grad_dw += grad_decision[i] * cosine;
          }
          grad *= inverse[i];
          along[i] += grad * cosine;
          write(at[i], grad, count);
        }
        rows[level].grad_dw = row.grad_dw;
      }
    });
    return sum_parts<1>(along)[0];
  }

  const LossGradients& call_;
  LossJob<E> job_;
  Index each_;
  bool recomputes_;
  Panels<E> units_, transposed_units_;
  Product<E> product_;
  ProductGradients<E> gradients_;
  Index lanes_count_;
  Lanes* lanes_;
};

// The gradients of some samples' features, from those of the jobs that scored them. Adds to a
// scratch row for the centre's, unless each sample has its own.
template <class E, class Real = typename E::Real>
void feature_gradients(const LossGradients& call, const GradientJob<E>* jobs, Range samples,
                       Rows<Real> center, Rows<Real> grad_center) {
  const Index d = call.features.cols;
  for (Index sample = samples.begin; sample < samples.end(); ++sample) {
    for_each_level(
        call, sample, center, [&](Index level, auto* feature, const Real* center) MLFF_LAMBDA {
          using Stored = std::decay_t<decltype(*feature)>;
          const Rows<Real> grad_unit = jobs->grad_unit(sample, level);
          Real grad_dw = jobs->grad_dw(sample, level);
          for (Index part = 1; part < call.class_parts; ++part) {
            add_rows(jobs[part].grad_unit(sample, level).view(1, d), grad_unit);
            grad_dw += jobs[part].grad_dw(sample, level);
          }
          const Matrix out = call.grad_features.row_range(sample * call.levels + level, 1);
          differentiate_feature(feature, center, d, jobs->measures(sample, level), grad_unit.data,
                                grad_dw, static_cast<Stored*>(out.data), grad_center.data);
        });
    if (!call.grad_center || call.center.rows == 1) continue;
    write_rows(call.grad_center.row_range(sample, 1), grad_center);
    fill_rows<Real>(grad_center, 1, 0);
  }
}

template <class E>
void loss_gradients(const LossGradients& call, int threads) {
  using Real = typename E::Real;
  const Index count = call.class_parts * call.sample_parts;
  Workspace workspace;
  // Jobs that share classes must leave each other's kept scores alone until all have finished.
  const PartialSums<Real> grad_class_weight(workspace, call.grad_class_weight, call.sample_parts,
                                            call.sample_parts == 1);
  const auto jobs = make_each(count, [&](Index index) {
    return GradientJob<E>(workspace, call, index, grad_class_weight.part(index / call.class_parts));
  });
  const PerThread<Real> grad_center(workspace, count, 1, call.features.cols);
  grad_center.fill(count, 0);
  expect_fresh(call.grad_features);

  in_team(count > 1 ? threads : 1, [&] {
    share_out(count, [&](Index index) { jobs[index].run(); });
    wait_for_team();
    if (call.grad_features || call.grad_center) {
      share_out(count, [&](Index index) {
        feature_gradients(call, &jobs[index - index % call.class_parts],
                          share(call.samples, 1, count, index), jobs[index].job().center,
                          grad_center.of(index));
      });
    }
    grad_class_weight.finish();
  });
  if (call.grad_center && call.center.rows == 1) grad_center.write_sum(count, call.grad_center);
}

}  // namespace mlff::MLFF_ISA
