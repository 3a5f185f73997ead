// What the collector does in each step, and what NumPy would take longer to begin than to do.
#pragma once
#include "tensors.h"

#include <numpy/arrayobject.h>

namespace {

// Null unless it is an array whose values follow each other in memory.
PyArrayObject* packed(PyObject* object) {
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  return object && PyArray_CheckExact(object) && PyArray_ISCARRAY_RO(array) ? array : nullptr;
}

c10::ArrayRef<npy_intp> shape_of(PyArrayObject* x) {
  return {PyArray_DIMS(x), size_t(PyArray_NDIM(x))};
}

// surely_finite(array): False also if it cannot tell.
PyObject* surely_finite(PyObject* const* args) {
  PyArrayObject* x = packed(args[0]);
  if (!x || PyArray_TYPE(x) != NPY_FLOAT32) return PyBool_FromLong(x && PyArray_ISINTEGER(x));
  c10::ArrayRef<float> values(static_cast<float*>(PyArray_DATA(x)), PyArray_SIZE(x));
  auto is_finite = [](float value) { return std::isfinite(value); };
  return PyBool_FromLong(std::all_of(values.begin(), values.end(), is_finite));
}

// store(arrays, t, values): `arrays[key][:, t] = value` for each. False if it stopped at one
// that is missing, or would have to be cast or broadcast.
PyObject* store(PyObject* const* args) {
  size_t t = PyLong_AsSize_t(args[1]);
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(args[2], &at, &key, &value);) {
    PyArrayObject *to = packed(PyDict_GetItem(args[0], key)), *from = packed(value);
    if (!to || !from || PyArray_DESCR(to) != PyArray_DESCR(from) || !PyArray_ISNUMBER(to) ||
        PyArray_NDIM(to) < 2 || PyArray_NDIM(from) < 1 || t >= size_t(PyArray_DIM(to, 1)) ||
        PyArray_DIM(to, 0) != PyArray_DIM(from, 0) ||
        shape_of(to).slice(2) != shape_of(from).slice(1))
      Py_RETURN_FALSE;
    int64_t size = c10::multiply_integers(shape_of(to).slice(2)) * PyArray_ITEMSIZE(to);
    for (int64_t i = 0; i < PyArray_DIM(to, 0); i++)
      std::copy_n(PyArray_BYTES(from) + i * size, size,
                  PyArray_BYTES(to) + (i * PyArray_DIM(to, 1) + t) * size);
  }
  Py_RETURN_TRUE;
}

}  // namespace
