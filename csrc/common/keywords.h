// The keyword arguments that Python passes to a kernel. Each call's struct reads its own by name.
#pragma once

#include <pybind11/pybind11.h>

#include <string>
#include <unordered_map>

#include "matrix.h"

namespace mlff {

class Keywords {
 public:
  explicit Keywords(pybind11::dict values) : values_(std::move(values)) {}

  Index integer(const char* name) const { return as_integer(item(name)); }
  double number(const char* name) const { return pybind11::cast<double>(item(name)); }
  Dtype dtype(const char* name) const { return Dtype(integer(name)); }
  // Null for None, which stands for an absent tensor.
  void* address(const char* name) const {
    const pybind11::handle value = item(name);
    if (value.is_none()) return nullptr;
    if (const Index at = as_integer(value)) return reinterpret_cast<void*>(at);
    throw pybind11::value_error(std::string(name) + ": got a tensor whose storage has been freed");
  }

 private:
  static Index as_integer(pybind11::handle value) {
    const Index found = PyLong_AsLongLong(value.ptr());
    if (found == -1 && PyErr_Occurred()) throw pybind11::error_already_set();
    return found;
  }

  pybind11::handle item(const char* name) const {
    // Making a string of each name for each call would take microseconds. The GIL guards this.
    static std::unordered_map<const char*, PyObject*> strings;
    PyObject*& key = strings[name];
    if (!key) key = PyUnicode_InternFromString(name);
    PyObject* const found = PyDict_GetItem(values_.ptr(), key);
    if (!found) throw pybind11::key_error(name);
    return found;
  }

  pybind11::dict values_;
};

}  // namespace mlff
