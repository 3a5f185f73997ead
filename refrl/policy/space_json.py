"""An observation space in `policy.json`, so that a policy can be used without its simulator."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces

KINDS: dict[str, Any] = {"Dict": spaces.Dict, "Tuple": spaces.Tuple, "OneOf": spaces.OneOf}


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """Enough to check and flatten an observation. A Box keeps no bound but an image's."""
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[k, describe_space(v)] for k, v in space.items()]}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"kind": kind, "parts": [describe_space(part) for part in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    shape = [int(size) for size in space.shape or ()]
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": shape}
    box = {"kind": "Box", "shape": shape, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return box | {"high": int(space.high.max())}
    return box


def build_space(description: dict[str, Any]) -> spaces.Space:
    kind, options = description["kind"], {k: v for k, v in description.items() if k != "kind"}
    if kind == "Dict":  # from pairs, which keep their order
        return spaces.Dict([(key, build_space(part)) for key, part in options["parts"]])
    if kind in KINDS:
        return KINDS[kind]([build_space(part) for part in options["parts"]])
    if kind != "Box":
        known = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
        return {each.__name__: each for each in known}[kind](**options)
    dtype = np.dtype(options["dtype"])
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, options.get("high", np.iinfo(dtype).max)
    return spaces.Box(low, high, options["shape"], dtype.type)


def saved_space(given: dict[str, Any]) -> spaces.Space | None:
    """From the description of a policy's input. Format 1 has it as text, which tells a Box."""
    if "structure" in given:
        return build_space(given["structure"])
    if not (box := re.fullmatch(r"Box\(.*\(([\d, ]*)\), (\w+)\)", given["space"], re.DOTALL)):
        return None
    shape = [int(size) for size in re.findall(r"\d+", box[1])]
    is_flat = box[2] == "uint8" and given["dtype"] != "uint8"  # a bound of 255 makes an image
    return build_space(
        {"kind": "Box", "shape": shape, "dtype": box[2]} | ({"high": 254} if is_flat else {})
    )
