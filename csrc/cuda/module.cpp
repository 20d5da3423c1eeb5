// mlff_kernels._cuda. Python has checked every address and size that arrives here.
#include <pybind11/pybind11.h>

#include "../common/keywords.h"
#include "api.h"

namespace mlff::cuda {
namespace {

template <class Call>
void bind(pybind11::module_& m, const char* name,
          Index (*kernel)(const Call&, const Launch&, Address)) {
  m.def(name, [kernel](const pybind11::dict& values) {
    const Keywords in(values);
    const Launch launch{int(in.integer("device")), Address(in.integer("stream")),
                        bool(in.integer("tf32"))};
    return kernel(Call(in), launch, Address(in.integer("workspace")));
  });
}

}  // namespace

PYBIND11_MODULE(_cuda, m) {
  bind(m, "fusion_forward", fusion_forward);
  bind(m, "fusion_backward", fusion_backward);
}

}  // namespace mlff::cuda
