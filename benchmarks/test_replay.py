"""Sampling 256 rows and storing 10, for each storage and sampler, small and large."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tensordict import TensorDict

import refrl
from refrl.envs.observations import Observations
from refrl.envs.spaces import Actions, Spaces
from tests.harness import compose

# Small images, so that a million fit anywhere.
OBSERVATIONS = {
    "vectors": Observations(Box(-1, 1, (17,))),
    "images": Observations(Box(0, 255, (1, 16, 16), np.uint8), 4),
}
OPTIONS = {
    "uniform": [],
    "prioritized": ["replay_buffer.prioritized=true"],
    "3-step": ["replay_buffer.n_step=3"],
}


def make_steps(observations, count):
    observation = torch.from_numpy(np.zeros((1, count, *observations.shape), observations.dtype))
    never = torch.zeros(1, count, 1, dtype=torch.bool)
    outcome = {"observation": observation, "reward": torch.ones(1, count, 1)}
    outcome |= dict.fromkeys(["done", "terminated", "truncated"], never)
    fields = {"observation": observation, "action": torch.zeros(1, count, 6), "is_init": never}
    return TensorDict(fields | {"next": outcome}, [1, count])


@pytest.mark.parametrize("operation", ["sample", "extend"])
@pytest.mark.parametrize("size", [10_000, 1_000_000])
@pytest.mark.parametrize("sampler", OPTIONS)
@pytest.mark.parametrize("storage", ["vectors", "vectors-on-disk", "images"])
def test_replay(benchmark, storage, sampler, size, operation, tmp_path):
    on_disk = [f"replay_buffer.scratch_dir={tmp_path}"] * storage.endswith("disk")
    cfg = compose("sac", f"replay_buffer.size={size}", *OPTIONS[sampler], *on_disk)
    observations = OBSERVATIONS[storage.partition("-")[0]]
    task = SimpleNamespace(
        spaces=Spaces(observations, Actions(Box(-1, 1, (6,)))), num_envs=1, dataset=None
    )
    task.buffer_names, task.collectors = [], []
    replay, chunk, errors = (
        refrl.make_replay_buffer(task, cfg),
        make_steps(observations, 10_000),
        torch.rand(256),
    )
    while len(replay) < size:
        replay.extend(chunk)

    def sample():
        batch = replay.sample()
        batch["td_error"] = errors
        replay.update_tensordict_priority(batch)

    benchmark(sample) if operation == "sample" else benchmark(
        replay.extend, make_steps(observations, 10)
    )
    assert len(replay) == size
