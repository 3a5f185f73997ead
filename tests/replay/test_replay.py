"""What comes out of replay is what went in, under every combination of its options."""

import functools
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import CatFrames

import refrl
from refrl.replay.samplers import Prioritized
from tests.harness import SCRIPTS, compose, each_script

seeded = settings(
    derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
GAMMA = 0.5
TASKS = {
    "vector": ("Counter", {"actions": "discrete"}),
    "image": ("Film", {}),
    "channels_last": ("Film", {"channels_last": True}),
}


@functools.cache
def dqn_config():
    return compose(
        "dqn",
        f"loss.gamma={GAMMA}",
        "collector.total_frames=90",
        "collector.init_random_frames=0",
        "optim.batch_size=4",
    )


def build(task="vector", lengths=(1, 2, 5), **options):
    """A config, an environment and its batches. Every step has its own reward, which names it."""
    cfg, (name, kwargs) = dqn_config().copy(), TASKS[task]
    cfg.env.name, cfg.env.kwargs = f"tests.tasks:{name}", {**kwargs, "lengths": list(lengths)}
    for key, value in options.items():
        OmegaConf.update(cfg, key.replace("__", "."), value)
    env, count = refrl.make_env(cfg), torch.zeros(())

    def policy(observation):
        names = count + torch.arange(len(observation))
        count.add_(len(observation))
        return {"action": torch.zeros(len(observation)).long(), "name": names}

    batches = list(refrl.make_collector(env, policy, cfg))
    for batch in batches:
        batch["next", "reward"] = batch["name"][..., None] + 1
    return cfg, env, batches


@pytest.mark.filterwarnings("ignore")
@seeded
@given(
    st.sampled_from(list(TASKS)),
    st.integers(2, 4),
    st.integers(1, 3),
    st.lists(st.integers(1, 7), min_size=1, max_size=3),
)
def test_stacks_built_while_acting_equal_catframes_on_the_recording(task, stack, envs, lengths):
    plain, stacked = (
        torch.cat(build(task, lengths, env__num_envs=envs, env__frame_stack=n)[2], 1)
        for n in (1, stack)
    )
    keys = ["observation", ("next", "observation")]
    expected = CatFrames(stack, dim=-1 if task == "vector" else -3, in_keys=keys)(
        plain.refine_names(None, "time")
    )
    for key in keys:
        assert torch.equal(stacked[key], expected[key])


@pytest.mark.extras
@seeded
@given(
    task=st.sampled_from(list(TASKS)),
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    stack=st.integers(1, 4),
    envs=st.integers(1, 3),
    size=st.integers(4, 100),
    per_batch=st.integers(1, 25),
    n_step=st.integers(1, 4),
    prioritized=st.booleans(),
    on_disk=st.booleans(),
    reload_after=st.integers(0, 3),
)
def test_samples_equal_the_collected_steps(
    tmp_path,
    task,
    lengths,
    stack,
    envs,
    size,
    per_batch,
    n_step,
    prioritized,
    on_disk,
    reload_after,
):
    options = {
        "size": size,
        "n_step": n_step,
        "prioritized": prioritized,
        "scratch_dir": str(tmp_path) if on_disk else None,
    }
    cfg, env, batches = build(
        task,
        lengths,
        env__num_envs=envs,
        env__frame_stack=stack,
        collector__frames_per_batch=per_batch,
        replay_buffer=options,
        checkpoint__replay=True,
    )
    replay = refrl.make_replay_buffer(env, cfg)
    for i, batch in enumerate(batches):
        replay.extend(batch)
        if i == reload_after:
            replay, state = refrl.make_replay_buffer(env, cfg), replay.state_dict()
            replay.load_state_dict(state)
    steps = torch.cat(batches, 1)
    assert sorted(replay[:]["name"].tolist()) == list(range(steps.numel()))[-size:]

    for sample in [*replay[:].unbind(0), *replay.sample(8).unbind(0)]:
        time, stream = divmod(int(sample["name"]), envs)
        chain = steps[stream, time : time + n_step]
        if chain["next", "done"].any():
            chain = chain[: int(chain["next", "done"].int().argmax()) + 1]
        rewards = chain["next", "reward"].flatten()
        assert sample["steps_to_next_obs"] == len(chain)
        assert sample["next", "reward"] == sum(r * GAMMA**k for k, r in enumerate(rewards))
        assert torch.equal(sample["observation"], chain["observation"][0])
        for key in ("observation", "terminated", "truncated"):
            assert torch.equal(sample["next", key], chain["next", key][-1])


def test_a_buffer_that_starts_in_mid_episode_keeps_the_stack_it_was_given():
    cfg, env, batches = build("image", [50], env__frame_stack=4)
    replay = refrl.make_replay_buffer(env, cfg)
    replay.extend(batches[1])
    assert torch.equal(replay[:]["observation"], batches[1]["observation"][0])


def test_an_episode_that_a_resume_broke_off_is_not_joined_to_the_next():
    cfg, env, batches = build("vector", [50], replay_buffer__n_step=3)
    replay = refrl.make_replay_buffer(env, cfg)
    replay.extend(batches[0])
    replay.extend(batches[5])  # begins an episode
    assert replay[7:11]["steps_to_next_obs"].flatten().tolist() == [3, 2, 1, 3]


@seeded
@given(
    st.sampled_from(["vector", "image"]),
    st.integers(1, 3),
    st.integers(1, 25),
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
)
def test_densified_rewards_are_whole_rewards_to_go_however_batches_fall(
    task, envs, per_batch, lengths
):
    reward = {"densify": True, "densify_discount": GAMMA}
    cfg, env, batches = build(
        task,
        lengths,
        env__num_envs=envs,
        env__frame_stack=2,
        collector__frames_per_batch=per_batch,
        reward=reward,
    )
    replay, steps, expected = refrl.make_replay_buffer(env, cfg), torch.cat(batches, 1), {}
    for batch in batches:
        replay.extend(batch)
    for stream in steps.unbind(0):
        to_go = None  # until an episode's end is met, going backwards
        for step in reversed(stream.unbind(0)):
            to_go = 0 if step["next", "done"] else to_go
            if to_go is not None:
                to_go = expected[int(step["name"])] = float(step["next", "reward"]) + GAMMA * to_go
    stored = replay[:]
    names = stored["name"].long()
    assert dict(
        zip(names.tolist(), stored["next", "reward"].flatten().tolist(), strict=True)
    ) == pytest.approx(expected)
    assert torch.equal(stored["observation"], steps["observation"][names % envs, names // envs])


@pytest.mark.parametrize("size", [5, 40, 2000])
def test_the_prioritized_sampler_draws_in_proportion_inside_torchrls_buffer(size):
    sampler = Prioritized(np.random.default_rng(0), 3000, alpha=0.5, beta=0.4)
    buffer = ReplayBuffer(storage=LazyTensorStorage(3000), sampler=sampler)
    index = buffer.extend(torch.arange(size))
    buffer.update_priority(index, torch.zeros(size))
    chosen = torch.tensor([0, size // 2, size - 1])
    buffer.update_priority(chosen, torch.tensor([1e6, 4e6, 25e6]))
    drawn, info = buffer.sample(800, return_info=True)
    assert [(drawn == row).sum() for row in chosen] == pytest.approx([100, 200, 500], abs=2)
    weight = {row: info["priority_weight"][drawn == row][0] for row in chosen.tolist()}
    assert weight[size - 1] / weight[0] == pytest.approx(5**-0.4)
    assert info["priority_weight"].max() == 1
    buffer.extend(torch.tensor([size]))  # a new row gets the highest priority so far
    assert (buffer.sample(1300) == size).sum() == pytest.approx(500, abs=3)


@each_script(lambda script: script.off_policy)
def test_priorities_follow_the_errors_and_the_exponent_reaches_one(script, train):
    options = [
        "replay_buffer.prioritized=true",
        "replay_buffer.n_step=3",
        "env.num_envs=2",
        "env.frame_stack=2",
    ]
    replay = train(script, *script.on("Noise"), *options).parts["replay"]
    assert replay.sampler.beta == 1
    assert len(replay.sample(64)["priority_weight"].unique()) > 10


def test_dqn_counts_its_target_period_and_epsilon_in_frames(train, monkeypatch):
    dqn, copies = SCRIPTS["dqn"], []
    monkeypatch.setattr(dqn.module.QNetwork, "load_state_dict", lambda *_: copies.append(1))
    settings = [
        "optim.utd_ratio=0.25",
        "loss.target_interval=7",
        "env.num_envs=3",
        "collector.frames_per_batch=4",
    ]
    settings += [
        "collector.init_random_frames=12",
        "exploration.anneal_frames=60",
        "exploration.epsilon_end=0.4",
        "logger.interval=6",
    ]
    run = train(dqn, *dqn.on("Noise"), *settings)
    assert (run.summary["updates"], len(copies)) == (84 // 4, 84 // 7)
    expected = [1 - 0.01 * min(max(frames - 12, 0), 60) for frames in run.column("step")]
    assert run.column("train/epsilon") == pytest.approx(expected)


@pytest.mark.parametrize(
    "name, overrides, period", [("td3", [], 2), ("redq", ["optim.utd_ratio=5"], 5)]
)
def test_the_actor_is_updated_less_often_than_the_critics(name, overrides, period, train):
    run = train(name, "env=pendulum", "collector.total_frames=48", *overrides)
    agent = run.parts["agent"]
    counts = [
        next(iter(o.state.values()))["step"]
        for o in (agent.critic_optimizer, agent.actor_optimizer)
    ]
    assert counts == [run.summary["updates"], run.summary["updates"] // period]


def test_a_field_without_numbers_is_stored():
    cfg, env, batches = build(env__num_envs=2)
    replay = refrl.make_replay_buffer(env, cfg)
    for batch in batches:
        replay.extend(batch.set("nothing", torch.zeros(*batch.shape, 0)))
    assert replay.sample(5)["nothing"].shape == (5, 0)


def test_an_image_is_stored_once():
    def allocated(size):
        cfg, env, batches = build("image", [45], env__frame_stack=4, collector__total_frames=size)
        tracemalloc.start()
        replay = refrl.make_replay_buffer(env, cfg)
        numpy_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        for batch in batches:
            replay.extend(batch)
        frames = replay.storage._frames["observation"]
        tensors = [frames._frames, frames._firsts, *replay.storage._leaves.values()]
        return numpy_bytes + sum(tensor.nbytes for tensor in tensors)

    allocated(900)  # the first buffer of a process also fills caches
    frame = 2 * 8 * 9
    assert frame < (allocated(2700) - allocated(900)) / 1800 < frame + 50


@pytest.mark.parametrize("place", ["memory", "the disk"])
def test_a_buffer_that_cannot_fit_is_refused_with_its_size(place, train, tmp_path, capsys):
    huge = ["replay_buffer.size=1e13", "collector.total_frames=1e13"]
    train(
        "sac",
        "env=pendulum",
        *huge,
        *[f"replay_buffer.scratch_dir={tmp_path}"] * (place != "memory"),
        status=2,
    )
    message = capsys.readouterr().err
    assert "720,000.0 GB" in message and place in message and "scratch_dir" in message


def test_densify_says_so_if_an_episode_never_ends(train, capsys):
    sizes = ["replay_buffer.size=100", "collector.frames_per_batch=1", "collector.total_frames=999"]
    train("sac", *SCRIPTS["sac"].on("Noise", length=0), "reward.densify=true", *sizes, status=1)
    assert "env.max_episode_steps" in capsys.readouterr().err


def test_first_stacks_in_the_form_of_format_1_are_read():
    cfg, env, batches = build("image", [1, 2, 5], env__frame_stack=3)
    replay, reader = (refrl.make_replay_buffer(env, cfg) for _ in range(2))
    for batch in batches:
        replay.extend(batch)
    state = replay.storage.state_dict()
    frames = state["frames"]["observation"]
    starts = np.flatnonzero(frames["previous"] < 0).tolist()
    assert len(starts) == len(frames["firsts"]) > 3
    firsts = dict(zip(starts, frames["firsts"].split(1), strict=True))
    state["frames"] = frames | {"previous": frames["previous"].clip(min=-1), "firsts": firsts}
    reader.storage.load_state_dict(state)
    assert (reader.storage[:] == replay.storage[:]).all()
