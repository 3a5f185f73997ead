// Descriptions for the guards: while one stays the same, so does all that a guard would compare.
// They hold objects by their addresses, so whoever keeps one must keep those objects alive.
#pragma once
#include <c10/core/GradMode.h>

#include "tensors.h"

namespace {

#if PY_VERSION_HEX < 0x030C0000
uint64_t version(PyObject* dict) { return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag; }
#else
// Later Pythons keep no versions, but report writes. One count serves all dicts.
uint64_t writes;
int count_write(PyDict_WatchEvent, PyObject*, PyObject*, PyObject*) { return ++writes, 0; }

uint64_t version(PyObject* dict) {
  static int watcher = PyDict_AddWatcher(count_write);
  check(PyDict_Watch(watcher, dict));
  return writes;
}
#endif

// Such as autocast and inference mode.
void add_modes(Words& words) {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  words.add(keys.included_.raw_repr(), keys.excluded_.raw_repr(), c10::GradMode::is_enabled());
}

void add_tensor(Words& words, PyObject* object) {
  const c10::TensorImpl& x = tensor(object);
  auto sizes = x.sizes(), strides = x.strides();
  words.add(Py_TYPE(object), x.key_set().raw_repr(), x.dtype().toScalarType(), x.device().index(),
            x.requires_grad(), sizes.size());
  for (size_t i = 0; i < sizes.size(); i++) words.add(sizes[i], strides[i]);
}

// describe_state(dicts, containers, tensors): versions, the items in order, and layouts.
PyObject* describe_state(PyObject* const* args) {
  Words words;
  add_modes(words);
  for (PyObject* dict : items(args[0])) {
    if (!PyDict_Check(dict)) throw std::invalid_argument("A dict is needed.");
    words.add(version(dict));
  }
  for (PyObject* container : items(args[1])) {
    Owned held = own(PySequence_Fast(container, "A container is needed."));
    words.add(Py_SIZE(held.get()));
    for (PyObject* item : items(held.get())) words.add(item);
  }
  for (PyObject* each : items(args[2])) add_tensor(words, each);
  return words.bytes();
}

void add_tree(Words& words, PyObject* value, PyObject* leaves, int depth) {
  static PyObject* fields_name = PyUnicode_InternFromString("_tensordict");
  static PyObject* size_name = PyUnicode_InternFromString("_batch_size");
  PyTypeObject* kind = Py_TYPE(value);
  if (depth > 100) throw std::invalid_argument("Its arguments are nested too deeply.");
  if (kind == &PyTuple_Type || kind == &PyList_Type) {
    words.add(kind, Py_SIZE(value));
    for (PyObject* item : items(value)) add_tree(words, item, leaves, depth + 1);
  } else if (kind == &PyDict_Type) {
    words.add(kind, PyDict_GET_SIZE(value));
    PyObject *key, *item;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &item);) {
      words.add(key);
      add_tree(words, item, leaves, depth + 1);
    }
  } else if (kind == batch_type) {
    Owned size = own(PyObject_GetAttr(value, size_name));
    words.add(kind, items(size.get()).size());
    for (PyObject* length : items(size.get())) words.add(PyLong_AsLongLong(length));
    add_tree(words, own(PyObject_GetAttr(value, fields_name)).get(), leaves, depth + 1);
  } else if (is_tensor(value)) {
    add_tensor(words, value);
    check(PyList_Append(leaves, value));
  } else {
    static int64_t strangers;  // anything but a flag equals nothing
    bool is_flag = value == Py_None || kind == &PyBool_Type || kind == &PyUnicode_Type;
    words.add(kind, is_flag ? int64_t(value) : ++strangers);
  }
}

// describe_arguments(value, leaves): `flatten`, with each tensor's layout.
PyObject* describe_arguments(PyObject* const* args) {
  Words words;
  add_modes(words);
  add_tree(words, args[0], args[1], 0);
  return words.bytes();
}

}  // namespace
