"""What the algorithms share. These names are the whole public interface; see docs/api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refrl.base.errors import InputError as InputError
    from refrl.datasets.load import load_dataset as load_dataset
    from refrl.envs.collector import make_collector as make_collector
    from refrl.envs.env import make_env as make_env
    from refrl.launch.decorator import main as main
    from refrl.replay.buffer import make_replay_buffer as make_replay_buffer
    from refrl.run.run import Run as Run
    from refrl.utils.advantage import estimate_advantage as estimate_advantage
    from refrl.utils.batches import minibatches as minibatches
    from refrl.utils.networks import CategoricalHead as CategoricalHead
    from refrl.utils.networks import ImageEncoder as ImageEncoder
    from refrl.utils.networks import orthogonal_init as orthogonal_init
    from refrl.utils.normalize import Normalizer as Normalizer
    from refrl.utils.normalize import RewardScaler as RewardScaler
    from refrl.utils.optim import Adam as Adam
    from refrl.utils.optim import RMSprop as RMSprop
    from refrl.utils.optim import descend as descend
    from refrl.utils.optim import frozen_copy as frozen_copy
    from refrl.utils.optim import set_lr as set_lr
    from refrl.utils.optim import soft_update as soft_update

# Imported on first use, so that `refrl --help` need not wait for torch.
_NAMES = {
    "base.errors": ["InputError"],
    "datasets.load": ["load_dataset"],
    "envs.collector": ["make_collector"],
    "envs.env": ["make_env"],
    "launch.decorator": ["main"],
    "replay.buffer": ["make_replay_buffer"],
    "run.run": ["Run"],
    "utils.advantage": ["estimate_advantage"],
    "utils.batches": ["minibatches"],
    "utils.networks": ["CategoricalHead", "ImageEncoder", "orthogonal_init"],
    "utils.normalize": ["Normalizer", "RewardScaler"],
    "utils.optim": ["Adam", "RMSprop", "descend", "frozen_copy", "set_lr", "soft_update"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refrl' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"refrl.{_HOMES[name]}"), name)
    return value
