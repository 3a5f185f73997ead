"""`refrl export`: a trained policy as an ONNX file, checked before it is written."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from refrl.base.errors import InputError, RunError, import_extra
from refrl.base.files import replacing
from refrl.policy.export import saved_inputs
from refrl.tools.stored import open_stored

BATCH_SIZES = (1, 2, 7, 128)
TOLERANCE = 1e-3  # of an action's range; the two runtimes sum in different orders
NEAR_TIES = 0.02  # the share of whole-numbered actions that this rounding may turn


def export_onnx(run: Path, file: Path, best: bool) -> None:
    if file.suffix.lower() != ".onnx":
        raise InputError(f"--onnx {file}: name a file that ends in .onnx")
    onnx, _, runtime = (
        import_extra(name, "onnx", "refrl export") for name in ("onnx", "onnxscript", "onnxruntime")
    )
    runtime.disable_telemetry_events()
    program, description = open_stored(run, best)
    inputs = saved_inputs(description)
    model = _convert(program, list(inputs))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    for node in model.graph.node:
        node.ClearField("metadata_props")  # they name files of this machine
    onnx.helper.set_model_props(model, {"policy.json": json.dumps(description)})
    content = model.SerializeToString()
    try:
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise RunError(f"onnxruntime cannot run this policy: {error!s:.500}") from error
    largest = _compare(program, session, inputs)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as opened:
            opened.write(content)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error}") from error
    print(f"Wrote {file}")
    print(f"Checked with onnxruntime on {sum(BATCH_SIZES)} inputs. {largest}")


def _convert(program: ExportedProgram, names: list[str]) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it misses torchvision
    outputs = ["action", "next_memory"] if "memory" in names else ["action"]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            converted = torch.onnx.export(
                program, dynamo=True, input_names=names, output_names=outputs, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            f"ONNX cannot express this policy: {error.__cause__ or error!s:.500}"
        ) from error
    assert converted is not None
    return converted.model_proto


def _random(layout: dict[str, Any], size: int, generator: np.random.Generator) -> np.ndarray:
    shape, dtype = (size, *layout["shape"][1:]), np.dtype(layout["dtype"])
    if dtype.kind != "f":
        return generator.integers(2 if dtype.kind == "b" else 256, size=shape).astype(dtype)
    scales = 10 ** generator.uniform(-2, 1, (size,) + (1,) * (len(shape) - 1))
    return (generator.standard_normal(shape) * scales).astype(dtype)


@torch.no_grad()
def _compare(program: ExportedProgram, session: Any, inputs: dict[str, Any]) -> str:
    policy, generator, pairs = program.module(), np.random.default_rng(0), []
    for size in BATCH_SIZES:
        given = {name: _random(layout, size, generator) for name, layout in inputs.items()}
        tensors = {name: torch.from_numpy(value) for name, value in given.items()}
        feed = {each.name: given[each.name] for each in session.get_inputs()}
        parts = {n.partition("/")[2]: tensors.pop(n) for n in given if n.startswith("observation")}
        expected, found = policy(parts.get("", parts), **tensors), session.run(None, feed)
        if "memory" in given:
            expected, memory = expected
            if not np.allclose(memory, found[1], TOLERANCE, TOLERANCE):
                raise RunError(
                    "The ONNX model's memory is not the policy's, so it was not written."
                )
        pairs.append((expected.numpy(), found[0]))
    ours, theirs = (np.concatenate(side) for side in zip(*pairs, strict=True))
    if ours.dtype.kind == "f":
        error = np.abs(ours - theirs).max()
        agrees = error <= TOLERANCE * max(1.0, np.ptp(ours))
        result = f"Its actions differ from the policy's by at most {error:.1g}."
    else:
        agrees = (turned := (ours != theirs).mean()) <= NEAR_TIES
        result = f"{1 - turned:.1%} of its actions are the policy's."
    if not agrees:
        raise RunError(
            f"The ONNX model is not the policy, so it was not written. {result} ONNX keeps no "
            "state between calls, and draws other random numbers."
        )
    return result
