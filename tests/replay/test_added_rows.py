"""Several buffers, and rows that a script makes."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import refrl
from tests.replay.test_replay import TASKS, build, seeded


def by_name(replay):
    rows = replay[:]
    return rows[rows["name"].argsort()]


def marked(rows):
    return (
        rows.clone().set("name", -1 - rows["name"]).set(("next", "reward"), -rows["next", "reward"])
    )


@pytest.mark.filterwarnings("ignore")
@seeded
@given(st.sampled_from(list(TASKS)), st.integers(1, 3), st.booleans(), st.booleans(), st.data())
def test_added_rows_change_nothing_for_the_real_ones(task, envs, flat, prioritized, data):
    options = {"env__num_envs": envs, "env__frame_stack": 2, "replay_buffer__n_step": 3}
    cfg, env, batches = build(
        task,
        replay_buffer__prioritized=prioritized,
        replay_buffer__size=999,
        checkpoint__replay=True,
        **options,
    )
    mixed, plain = (refrl.make_replay_buffer(env, cfg) for _ in range(2))
    (collector,), added = env.collectors, 0
    collector.frames = 0
    for batch in batches:
        collector.frames += batch.numel()
        for replay in (mixed, plain):
            replay.extend(batch)
        extra = marked(data.draw(st.sampled_from(batches)))
        added += len(mixed.extend(extra.reshape(-1) if flat else extra))
        assert len(list(mixed.batches_due())) == len(list(plain.batches_due()))
    rows = by_name(mixed)
    assert len(rows) == len(plain) + added and (rows[added:] == by_name(plain)).all()
    assert (rows[:added]["next", "reward"] < 0).all()
    assert not flat or (rows[:added]["steps_to_next_obs"] == 1).all()
    restored = refrl.make_replay_buffer(env, cfg)
    restored.load_state_dict(mixed.state_dict())
    assert (restored.sample(30) == mixed.sample(30)).all()


def test_images_keep_their_history_when_added_rows_wrap_the_ring():
    cfg, env, batches = build("image", lengths=[50], env__frame_stack=3, replay_buffer__size=11)
    replay, steps = refrl.make_replay_buffer(env, cfg), torch.cat(batches, 1)[:1]
    env.collectors.clear()
    for t in range(20):
        replay.extend(steps[:, t : t + 1])
        replay.extend(marked(steps[0, 2:6]))
        for row in replay[:]:
            name = row["name"] if row["name"] >= 0 else -1 - row["name"]
            assert row["observation"].equal(steps[steps["name"] == name][0]["observation"])


def test_a_second_buffer_does_not_chain_pieces_of_different_episodes():
    cfg, env, batches = build(lengths=[50], env__num_envs=1, replay_buffer__n_step=3)
    _, second = refrl.make_replay_buffer(env, cfg), refrl.make_replay_buffer(env, cfg, name="b")
    steps = torch.cat(batches, 1)
    for piece in (steps[:, 0:2], steps[:, 2:3], steps[:, [7, 8, 11]]):
        second.extend(piece)
    assert second[:]["steps_to_next_obs"].flatten().tolist() == [3, 2, 1, 2, 1, 1]


def test_buffers_draw_their_own_indices_and_take_their_own_settings():
    cfg, env, batches = build()
    buffers = [refrl.make_replay_buffer(env, cfg, name=name) for name in ("replay", "replay", "b")]
    for replay in buffers:
        replay.extend(batches[0])
    assert len({tuple(replay.sample(50)["index"].tolist()) for replay in buffers}) == 3
    small = refrl.make_replay_buffer(env, cfg, size=2)
    small.extend(batches[0].reshape(-1))
    assert len(small) == 2
    with pytest.raises(refrl.InputError, match="Did you mean n_step"):
        refrl.make_replay_buffer(env, cfg, n_steps=2)
    with pytest.raises(ValueError, match="reward"):
        small.extend((rows := batches[0].reshape(-1)).set(("next", "reward"), rows["name"]))


def test_info_is_summed_over_n_steps_like_the_reward():
    cfg, env, batches = build(replay_buffer__n_step=3)
    replay = refrl.make_replay_buffer(env, cfg)
    for batch in batches:
        replay.extend(batch.set(("next", "info", "cost"), 2 * batch["next", "reward"]))
    assert replay[:]["next", "info", "cost"].equal(2 * replay[:]["next", "reward"])
