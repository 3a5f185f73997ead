// Reads and makes Python's tensors. torch's own header for that takes eight seconds to compile.
#pragma once
#include <Python.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <memory>
#include <string>

PyObject* THPVariable_Wrap(const at::TensorBase&);

namespace {

PyTypeObject *tensor_type, *batch_type;
int place;  // the word of a Python tensor that points to its TensorImpl

struct PythonError {};  // which is set already

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

Owned own(PyObject* result) { return result ? Owned(result) : throw PythonError(); }

void check(int status) {
  if (status < 0) throw PythonError();
}

bool is_tensor(PyObject* object) { return PyObject_TypeCheck(object, tensor_type); }

c10::TensorImpl& tensor(PyObject* object) {
  if (!is_tensor(object)) throw std::invalid_argument("A tensor is needed.");
  return *reinterpret_cast<c10::TensorImpl**>(object)[place];
}

// Whether its values are the bytes in its memory, in their order.
bool is_plain(const c10::TensorImpl& x) {
  return x.is_cpu() && x.layout() == c10::kStrided && x.is_contiguous() &&
         !(x.is_python_dispatch() || x.is_neg() || x.is_conj() || x._is_zerotensor());
}

char* bytes_of(PyObject* object) { return static_cast<char*>(tensor(object).mutable_data()); }

Owned empty(c10::IntArrayRef shape, caffe2::TypeMeta dtype) {
  return own(THPVariable_Wrap(at::detail::empty_cpu(shape, dtype.toScalarType())));
}

c10::ArrayRef<PyObject*> items(PyObject* sequence) {
  if (!PyList_Check(sequence) && !PyTuple_Check(sequence))
    throw std::invalid_argument("A list or tuple is needed.");
  return {PySequence_Fast_ITEMS(sequence), size_t(Py_SIZE(sequence))};
}

// Numbers on their way to a `bytes`.
struct Words : c10::SmallVector<int64_t, 1024> {
  template <typename... Numbers>
  void add(Numbers... numbers) { (push_back((int64_t)numbers), ...); }
  PyObject* bytes() const { return PyBytes_FromStringAndSize((const char*)data(), 8 * size()); }
};

// addresses(tensors): each one's `data_ptr()`.
PyObject* addresses(PyObject* const* args) {
  Words words;
  for (PyObject* each : items(args[0])) words.add(bytes_of(each));
  return words.bytes();
}

// copies(tensors): each one's `clone()`.
PyObject* copies(PyObject* const* args) {
  Owned result = own(PyList_New(0));
  for (PyObject* each : items(args[0])) {
    const c10::TensorImpl& x = tensor(each);
    Owned copy = is_plain(x) ? empty(x.sizes(), x.dtype())
                             : own(PyObject_CallMethod(each, "clone", nullptr));
    if (is_plain(x)) std::copy_n(bytes_of(each), x.numel() * x.itemsize(), bytes_of(copy.get()));
    check(PyList_Append(result.get(), copy.get()));
  }
  return result.release();
}

}  // namespace
