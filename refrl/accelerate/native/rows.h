// Replay's reading and writing, for all the fields of a step in one call.
#pragma once
#include "tensors.h"

#include <numpy/random/bitgen.h>

namespace {

int64_t row_bytes(const c10::TensorImpl& x) {
  return c10::multiply_integers(x.sizes().slice(1)) * x.itemsize();
}

// integers(capsule, high, size): what NumPy's `Generator.integers` draws (Lemire, 2019), from the
// bit generator that has this capsule. None where it has another method.
PyObject* integers(PyObject* const* args) {
  auto* bits = static_cast<bitgen_t*>(PyCapsule_GetPointer(args[0], "BitGenerator"));
  int64_t high = PyLong_AsLongLong(args[1]), size = PyLong_AsLongLong(args[2]);
  if (PyErr_Occurred()) throw PythonError();
  if (high < 2 || high > UINT32_MAX) Py_RETURN_NONE;
  Owned result = empty({size}, caffe2::TypeMeta::Make<int64_t>());
  auto* numbers = reinterpret_cast<int64_t*>(bytes_of(result.get()));
  uint32_t surplus = (int64_t(1) << 32) % high;  // draws that would favour some numbers
  for (int64_t i = 0; i < size;) {
    uint64_t scaled = uint64_t(bits->next_uint32(bits->state)) * high;
    if (uint32_t(scaled) >= surplus) numbers[i++] = scaled >> 32;
  }
  return result.release();
}

// take(fields, rows): each field's `index_select(0, rows)`. None for tensors that it cannot read.
PyObject* take(PyObject* const* args) {
  const c10::TensorImpl& index = tensor(args[1]);
  if (!is_plain(index) || index.dim() != 1 || index.dtype() != c10::kLong) Py_RETURN_NONE;
  c10::IntArrayRef rows(reinterpret_cast<int64_t*>(bytes_of(args[1])), index.numel());
  uint64_t highest = 0;  // a negative one counts as huge
  for (uint64_t row : rows) highest = std::max(highest, row);
  Owned result = own(PyDict_New());
  PyObject *key, *field;
  for (Py_ssize_t at = 0; PyDict_Next(args[0], &at, &key, &field);) {
    const c10::TensorImpl& x = tensor(field);
    if (!is_plain(x) || !x.dim() || highest >= uint64_t(x.size(0))) Py_RETURN_NONE;
    c10::SmallVector<int64_t, 5> shape(x.sizes());
    shape[0] = rows.size();
    Owned taken = empty(shape, x.dtype());
    char *from = bytes_of(field), *to = bytes_of(taken.get());
    auto gather = [&](auto size) {
      for (int64_t row : rows) std::memcpy(to, from + row * size, size), to += size;
    };
    switch (int64_t size = row_bytes(x)) {  // a size that the compiler knows needs no call
      case 0: break;
      case 1: gather(std::integral_constant<int, 1>()); break;
      case 4: gather(std::integral_constant<int, 4>()); break;
      case 8: gather(std::integral_constant<int, 8>()); break;
      default: gather(size);
    }
    check(PyDict_SetItem(result.get(), key, taken.get()));
  }
  return result.release();
}

// put(rings, start, fields): writes fields [stream, time] as rows, the oldest first, going on at
// the rings' beginning. False, with nothing written, unless each ring is given rows of its kind.
PyObject* put(PyObject* const* args) {
  int64_t start = PyLong_AsLongLong(args[1]);
  if (start < 0 || PyDict_Size(args[0]) != PyDict_Size(args[2])) Py_RETURN_FALSE;
  c10::SmallVector<std::pair<PyObject*, PyObject*>, 16> pairs;
  PyObject *key, *ring;
  for (Py_ssize_t at = 0; PyDict_Next(args[0], &at, &key, &ring);) {
    PyObject* field = PyDict_GetItem(args[2], key);
    if (!field) Py_RETURN_FALSE;
    const c10::TensorImpl &to = tensor(ring), &from = tensor(field);
    if (!is_plain(to) || !is_plain(from) || from.requires_grad() || from.dtype() != to.dtype() ||
        from.dim() < 2 || from.dim() != to.dim() + 1 || start >= to.size(0) ||
        from.sizes().slice(2) != to.sizes().slice(1) || from.storage().is_alias_of(to.storage()))
      Py_RETURN_FALSE;
    pairs.emplace_back(ring, field);
  }
  for (auto [ring, field] : pairs) {
    int64_t streams = tensor(field).size(0), length = tensor(field).size(1);
    int64_t size = row_bytes(tensor(ring)), capacity = tensor(ring).size(0), slot = start;
    char *to = bytes_of(ring), *from = bytes_of(field);
    for (int64_t t = 0; t < length; t++)
      for (int64_t i = 0; i < streams; i++, slot = slot + 1 < capacity ? slot + 1 : 0)
        std::copy_n(from + (i * length + t) * size, size, to + slot * size);
  }
  Py_RETURN_TRUE;
}

}  // namespace
