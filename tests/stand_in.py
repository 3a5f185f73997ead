"""A stand-in for a GPU: `device=cuda` works on the CPU, under a GPU's rules.

A tensor is "on the GPU" if its storage carries a mark. Mixing such tensors with host tensors
raises, every crossing is counted, and the GPU has a random generator of its own. A CUDA graph
records the GPU's operations with their addresses, and a replay runs nothing else.

It knows nothing of streams, memory or speed, and its kernels are the CPU's.
"""

import contextlib
from collections import Counter
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
# torch ignores a CPU's index, but hands it on to the dispatcher and into traced graphs.
HOST, GPU = torch.device("cpu", 0), torch.device("cpu", 1)
ANSWERS = {"device": CUDA, "is_cuda": True, "is_cpu": False}
READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.normal}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TAKE_NO_HOST_SCALAR = {aten.cat, aten.stack, aten._fused_adam_, aten._fused_adamw_}


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def is_real(tensor):
    return type(tensor) in (Tensor, torch.nn.Parameter)


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return is_real(tensor) and hasattr(tensor.untyped_storage(), "on_gpu")


def mark(result):
    for tensor in filter(is_real, tensors_in([result])):
        tensor.untyped_storage().on_gpu = True
    return result


def written_by(func, args, kwargs):
    for position, argument in enumerate(func._schema.arguments):
        declared = argument.alias_info is not None and argument.alias_info.is_write
        if declared or argument.name in ("running_mean", "running_var"):
            yield from tensors_in([*args[position : position + 1], kwargs.get(argument.name)])


class StandIn(TorchFunctionMode):
    """`with StandIn() as gpu`. Without its `own_generator`, a run repeats a CPU's run exactly."""

    def __init__(self, own_generator=True, free_bytes=80e9):
        super().__init__()
        self.counts = Counter()  # "to gpu", "to host", "captures", "replays"
        self.generator = torch.Generator() if own_generator else None
        self.free_bytes, self.capturing, self.spoiled = free_bytes, None, False
        self.in_kernel = self.suspended = False

    def __enter__(self):
        generator = self.generator or torch.Generator()
        cuda = {
            "is_available": lambda: not self.suspended,
            "is_initialized": lambda: not self.suspended,
            "device_count": lambda: 1,
            "set_device": lambda _: None,
            "current_device": lambda: 0,
            "get_device_name": lambda _=None: "a stand-in",
            "mem_get_info": lambda _=None: (self.free_bytes, self.free_bytes),
            "synchronize": lambda _=None: None,
            "manual_seed_all": generator.manual_seed,
            "get_rng_state": generator.get_state,
            "set_rng_state": generator.set_state,
            "is_current_stream_capturing": lambda: self.capturing is not None,
            "Stream": object,
            "stream": contextlib.nullcontext,
            "CUDAGraph": lambda: Graph(self),
            "graph": lambda graph, **_: graph.capture(),
        }
        group = torch._C._group_tensors_by_device_and_dtype

        def grouped(*args):
            return {
                (CUDA if on_gpu(next(tensors_in(found))) else device, dtype): found
                for (device, dtype), found in group(*args).items()
            }

        self._patches = contextlib.ExitStack()
        for patch in (
            mock.patch.multiple(torch.cuda, **cuda),
            mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped),
            mock.patch.object(torch.export, "export", self._on_the_host(torch.export.export)),
        ):
            self._patches.enter_context(patch)
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        super().__exit__(*error)

    def _on_the_host(self, export):
        def exporting(module, args, *rest, **kwargs):
            assert not any(map(on_gpu, [*module.state_dict().values(), *args]))
            with mock.patch.object(self, "suspended", True):
                return export(module, args, *rest, **kwargs)

        return exporting

    def cross(self, direction):
        if self.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.counts[direction] += 1

    @contextlib.contextmanager
    def drawing(self):
        if self.spoiled:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        if self.generator is None:
            yield
            return
        host = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(host)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if self.suspended or name in ("_parse_to", "device", "__set__", "__repr__"):
            return func(*args, **kwargs)
        if name == "__get__":
            asked = getattr(func.__self__, "__name__", "")
            return ANSWERS[asked] if asked in ANSWERS and on_gpu(args[0]) else func(*args)
        involved = any(map(on_gpu, tensors_in([*args, *kwargs.values()])))
        if name in ("to", "type_as", "cpu", "cuda") and is_real(args[0]):
            return self._move(name, args[0], args[1:], kwargs)
        if involved and name in ("numpy", "__array__", "tolist"):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy.")
            self.cross("to host")
            return func(args[0].detach().clone(), *args[1:], **kwargs)
        if involved and name == "__deepcopy__":
            return mark(func(*args, **kwargs))
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        asked = torch.device(kwargs["device"]) if kwargs.get("device") else None
        if asked and asked.type == "cuda":
            asked = kwargs["device"] = GPU
        elif asked == torch.device("cpu") and not isinstance(func, torch._ops.OpOverload):
            asked = kwargs["device"] = HOST if involved else asked
        if not involved and asked != GPU:
            return func(*args, **kwargs)
        with Kernels(self, literals_on_gpu=asked == GPU or name == "new_tensor"):
            return func(*args, **kwargs)

    def _move(self, name, tensor, args, kwargs):
        copy = kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            args, kwargs = (name,), {}
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = CUDA if on_gpu(args[0]) else HOST
        options = {"dtype": dtype or tensor.dtype, "copy": copy}
        options |= {"memory_format": layout} if layout else {}
        if device and (device.type == "cuda") != on_gpu(tensor):
            options |= {"device": GPU if device.type == "cuda" else HOST, "copy": True}
        elif not on_gpu(tensor):
            return tensor.to(*args, **kwargs, copy=copy)
        with Kernels(self):
            return tensor.to(**options)


class Kernels(TorchDispatchMode):
    """The operations behind one call that involves the GPU, the backward pass included."""

    def __init__(self, gpu, literals_on_gpu=False):
        super().__init__()
        self._gpu, self._literals_on_gpu = gpu, literals_on_gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        gpu, kwargs, kind = self._gpu, dict(kwargs or {}), func.overloadpacket
        tensors = list(tensors_in([*args, *kwargs.values()]))
        if not all(map(is_real, tensors)):
            return func(*args, **kwargs)
        host = [tensor for tensor in tensors if not on_gpu(tensor)]
        reads_gpu, asked = len(host) < len(tensors), kwargs.get("device")
        if asked == torch.device("cpu") and (reads_gpu or not tensors):
            asked = kwargs["device"] = GPU  # C++ copied it from a tensor on the GPU
        runs_on_gpu = reads_gpu if asked is None else asked == GPU
        if kind is aten.lift_fresh and self._literals_on_gpu:
            gpu.cross("to gpu")
            return func(mark(args[0]))
        if kind in (aten.copy_, aten._to_copy):
            source = args[1] if kind is aten.copy_ else args[0]
            runs_on_gpu = on_gpu(args[0]) if kind is aten.copy_ else runs_on_gpu
            if on_gpu(source) != runs_on_gpu:
                gpu.cross("to gpu" if runs_on_gpu else "to host")
        elif reads_gpu:
            self._check(func, args, kwargs, host)
        if not runs_on_gpu:
            return func(*args, **kwargs)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        with gpu.drawing() if is_random else contextlib.nullcontext():
            gpu.in_kernel = True
            try:
                return mark(func(*args, **kwargs))
            finally:
                gpu.in_kernel = False

    def _check(self, func, args, kwargs, host):
        kind = func.overloadpacket
        if kind in READS:
            self._gpu.cross("to host")
        if kind in INDEXING and on_gpu(args[0]):
            for index in tensors_in(args[1]):
                if not on_gpu(index):
                    self._gpu.cross("to gpu")
                    host = [tensor for tensor in host if tensor is not index]
                elif index.dtype == torch.bool:
                    self._gpu.cross("to host")
        if host and (
            any(tensor.ndim for tensor in host)
            or kind in TAKE_NO_HOST_SCALAR
            or not all(map(on_gpu, written_by(func, args, kwargs)))
        ):
            raise RuntimeError(f"{func} expected all tensors to be on the same device")


class Graph(TorchDispatchMode):
    """A real capture computes nothing. This one must, and so undoes it afterwards."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu, self._kernels, self._before = gpu, [], []

    @contextlib.contextmanager
    def capture(self):
        gpu = self._gpu
        generator = gpu.generator or torch.default_generator
        gpu.capturing, state = self, generator.get_state()
        try:
            with self:
                yield
        except BaseException:
            gpu.spoiled = True
            raise
        finally:
            gpu.capturing = None
        generator.set_state(state)
        with torch._C.DisableTorchFunction():
            for *_, results in self._kernels:
                for result in results:
                    result.untyped_storage().fill_(255)  # NaN
            for tensor, was in reversed(self._before):
                tensor.copy_(was)
        gpu.counts["captures"] += 1

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # Views are recorded too: `to`, `reshape` and `contiguous` count as views, and may copy.
        if not self._gpu.in_kernel or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        self._before += [(t.data, t.clone()) for t in written_by(func, args, kwargs)]
        result = func(*args, **kwargs)
        given = {t.untyped_storage().data_ptr() for t in tensors_in([*args, *kwargs.values()])}
        made = [t.data for t in tensors_in([result]) if t.untyped_storage().data_ptr() not in given]
        addresses = tree_map_only(Tensor, lambda tensor: tensor.data, (args, kwargs))
        self._kernels.append((func, *addresses, made))
        return result

    def pool(self):
        return self

    def replay(self):
        self._gpu.counts["replays"] += 1
        with torch._C.DisableTorchFunction(), self._gpu.drawing():
            for func, args, kwargs, results in self._kernels:
                for result, value in zip(
                    results, tensors_in([func(*args, **kwargs)]), strict=False
                ):
                    result.copy_(value)
