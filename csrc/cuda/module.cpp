// mlff_kernels._cuda. Python has checked every address and size that arrives here.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api.h"

namespace mlff::cuda {
namespace {

template <class Call>
void bind(pybind11::module_& m, const char* name,
          Index (*kernel)(const Call&, const Launch&, Address)) {
  m.def(name, [kernel](const typename Call::Addresses& addresses, const typename Call::Sizes& sizes,
                       int device, Address stream, bool tf32, Address workspace) {
    return kernel(Call(addresses, sizes), {device, stream, tf32}, workspace);
  });
}

}  // namespace

PYBIND11_MODULE(_cuda, m) {
  bind(m, "fusion_forward", fusion_forward);
  bind(m, "fusion_backward", fusion_backward);
}

}  // namespace mlff::cuda
