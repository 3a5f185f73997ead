// Offers the headers' functions to shortcuts.py.
#include "arrays.h"
#include "describe.h"
#include "draws.h"
#include "rows.h"

namespace {

template <PyObject* (*function)(PyObject* const*), int arity>
PyObject* checked(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (count != arity) return PyErr_Format(PyExc_TypeError, "It takes %d arguments.", arity);
  try {
    return function(args);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

#define OFFER(name, arity) {#name, (PyCFunction)checked<name, arity>, METH_FASTCALL}
PyMethodDef offered[] = {
    OFFER(describe_arguments, 2), OFFER(describe_state, 3), OFFER(addresses, 1), OFFER(copies, 1),
    OFFER(surely_finite, 1),      OFFER(store, 3),          OFFER(take, 2),      OFFER(put, 3),
    OFFER(integers, 3)};

}  // namespace

extern "C" PyObject* functions(PyTypeObject* tensors, PyTypeObject* batches, int word) {
  import_array();
  tensor_type = tensors, batch_type = batches, place = word;
  PyObject* result = PyDict_New();
  for (PyMethodDef& each : offered)
    PyDict_SetItemString(result, each.ml_name, Owned(PyCFunction_New(&each, nullptr)).get());
  return result;
}
