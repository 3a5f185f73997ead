"""What the algorithms share. These names are the whole public interface; see docs/api.md."""

import importlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refrl.base.errors import InputError as InputError
    from refrl.base.errors import RunError as RunError
    from refrl.datasets.load import load_dataset as load_dataset
    from refrl.envs.collector import make_collector as make_collector
    from refrl.envs.env import make_env as make_env
    from refrl.launch.decorator import main as main
    from refrl.launch.in_python import start as start
    from refrl.launch.in_python import train as train
    from refrl.replay.buffer import make_replay_buffer as make_replay_buffer
    from refrl.replay.goals import Goals as Goals
    from refrl.run.run import Run as Run
    from refrl.tools.trained import load_policy as load_policy
    from refrl.utils.advantage import estimate_advantage as estimate_advantage
    from refrl.utils.batches import minibatches as minibatches
    from refrl.utils.networks import CategoricalHead as CategoricalHead
    from refrl.utils.networks import ImageEncoder as ImageEncoder
    from refrl.utils.networks import make_encoder as make_encoder
    from refrl.utils.networks import only_legal as only_legal
    from refrl.utils.networks import orthogonal_init as orthogonal_init
    from refrl.utils.normalize import Normalizer as Normalizer
    from refrl.utils.normalize import RewardScaler as RewardScaler
    from refrl.utils.optim import Adam as Adam
    from refrl.utils.optim import RMSprop as RMSprop
    from refrl.utils.optim import descend as descend
    from refrl.utils.optim import frozen_copy as frozen_copy
    from refrl.utils.optim import set_lr as set_lr
    from refrl.utils.optim import soft_update as soft_update

# The imports above run on first use, so that `refrl --help` need not wait for torch.
_IMPORTS = re.findall(r"from (refrl\S+) import (\w+)", Path(__file__).read_text(encoding="utf-8"))
_HOMES = {name: module for module, name in _IMPORTS}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refrl' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value
