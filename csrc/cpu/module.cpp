// mlff_kernels._cpu. Python has checked every address and size that arrives here.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <stdexcept>
#include <string>
#include <vector>

#include "../common/keywords.h"
#include "api.h"
#include "workspace.h"

namespace mlff {

// setup.py builds kernels.cpp under each of these names.
namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}
namespace avx512_bf16 {
extern const Kernels kernels;
}

namespace {

namespace py = pybind11;

struct Build {
  std::string name;
  const Kernels* kernels;
};

// The builds that this processor can run, fastest first.
std::vector<Build> runnable_builds() {
  std::vector<Build> builds;
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512bf16"))
    builds.push_back({"avx512_bf16", &avx512_bf16::kernels});
  if (has_avx512) builds.push_back({"avx512", &avx512::kernels});
  if (has_avx2) builds.push_back({"avx2", &avx2::kernels});
#endif
  builds.push_back({"portable", &portable::kernels});
  return builds;
}

const std::vector<Build> builds = runnable_builds();
std::atomic<const Build*> active = &builds.front();

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : builds) names.push_back(build.name);
  return names;
}

void use_instruction_set(const std::string& name) {
  std::string names;
  for (const Build& build : builds) {
    if (build.name == name) return active.store(&build);
    names += (names.empty() ? "" : ", ") + build.name;
  }
  throw std::invalid_argument("got '" + name + "', expected one that this CPU runs: " + names);
}

// Binds a kernel as name(keywords), a dict with `threads` and what its Call reads.
template <class Call>
void bind(py::module_& m, const char* name, void (*Kernels::*kernel)(const Call&, int)) {
  m.def(name, [kernel](const py::dict& values) {
    const Keywords keywords(values);
    const Call call(keywords);
    const int threads = keywords.integer("threads");
    const py::gil_scoped_release released;
    (active.load()->kernels->*kernel)(call, threads);
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  m.def("instruction_sets", instruction_sets);
  m.def("instruction_set", [] { return active.load()->name; });
  m.def("use_instruction_set", use_instruction_set);
  m.def("take_workspace_peak", Workspace::take_peak);
  bind(m, "fusion_forward", &Kernels::fusion_forward);
  bind(m, "fusion_backward", &Kernels::fusion_backward);
  bind(m, "score_classes", &Kernels::score_classes);
  bind(m, "finish_loss", &Kernels::finish_loss);
  bind(m, "loss_forward", &Kernels::loss_forward);
  bind(m, "loss_gradients", &Kernels::loss_gradients);
  bind(m, "center_weights_forward", &Kernels::center_weights_forward);
  bind(m, "center_weights_backward", &Kernels::center_weights_backward);
  bind(m, "top_classes", &Kernels::top_classes);
}

}  // namespace mlff
