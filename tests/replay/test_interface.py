"""Each public method of TorchRL's buffer works as it does there, or says it is not offered."""

import pytest
import torch
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement, SliceSampler
from torchrl.envs import UnaryTransform

import refrl
from refrl.replay.buffer import INHERITED, Replay
from tests.replay.test_replay import build

pytestmark = pytest.mark.extras
CAPACITY = 12
METHODS = [n for n in dir(ReplayBuffer) if n[0] != "_" and callable(getattr(ReplayBuffer, n))]


@pytest.fixture
def pair():
    """Our buffer and TorchRL's, and 90 single rows."""
    cfg, env, batches = build(replay_buffer__size=CAPACITY)
    theirs = ReplayBuffer(storage=LazyTensorStorage(CAPACITY), batch_size=4)
    rows = torch.cat(batches, 1)[0].exclude("episode_totals")
    return refrl.make_replay_buffer(env, cfg), theirs, rows


def names(batch):
    return batch["name"].flatten().tolist()


def doubled(batch):
    return batch.copy().set("name", 2 * batch["name"])


def adding(buffer, rows):
    return [int(buffer.add(row)) for row in rows[:15].unbind(0)]


def extending(buffer, rows):
    return [buffer.extend(rows[start : start + 5]).tolist() for start in (0, 5, 10)]


def emptying(buffer, rows):
    buffer.extend(rows[:9])
    buffer.empty(empty_write_count=False)
    seen = [len(buffer), buffer.can_sample(), buffer.extend(rows[20:22]).tolist()]
    seen += [set(names(buffer.sample(50))), buffer.write_count]
    buffer.empty()
    return seen, buffer.extend(rows[30:31]).tolist()


def sampling(buffer, rows):
    buffer.extend(rows[:9])
    batch, info = buffer.sample(return_info=True)
    sizes = len(batch), len(buffer.sample(7)), len(next(iter(buffer))), len(buffer.next())
    calls = buffer.stats().get("sample_calls", 4)  # TorchRL 0.14 does not count them
    return sizes, names(batch) == info["index"].tolist(), calls


def transforming(buffer, rows):
    buffer.append_transform(doubled, invert=True)
    buffer.insert_transform(0, UnaryTransform(["name"], ["name"], fn=lambda name: name + 1))
    buffer.extend(rows[:3])
    buffer.add(rows[3])
    return set(names(buffer.sample(50)))


def overwriting(buffer, rows):
    buffer.extend(rows[:6])
    buffer.write_all(rows[10:16])
    buffer[2], buffer[torch.tensor([0, 5])] = rows[40], rows[50:52]
    return names(buffer.read_all_in_order(4)), names(buffer[5])


def changing_the_sampler(buffer, rows):
    buffer.extend(rows[:8])
    buffer.set_sampler(SamplerWithoutReplacement())
    buffer.update_priority(torch.tensor([0]), torch.ones(1))
    buffer.mark_update(torch.tensor([0]))
    return sorted(name for batch in buffer for name in names(batch))


def as_a_service(buffer, rows):
    buffer.start().client().extend(rows[:8])
    buffer.synchronize()
    buffer.shutdown()
    with pytest.raises(RuntimeError, match="shut down"):
        buffer.sample()
    return buffer.is_alive


@pytest.mark.filterwarnings("ignore:Got conflicting batch_sizes")
@pytest.mark.parametrize(
    "use",
    [
        adding,
        extending,
        emptying,
        sampling,
        transforming,
        overwriting,
        changing_the_sampler,
        as_a_service,
    ],
)
def test_it_does_what_torchrls_buffer_does(use, pair):
    ours, theirs, rows = pair

    def outcome(buffer):
        result, stats = use(buffer, rows.clone()), buffer.stats()
        counts = [stats[key] for key in ("size", "capacity", "write_count")]
        return result, names(buffer[:]), len(buffer), buffer.write_count, counts

    assert outcome(ours) == outcome(theirs)


def test_any_other_method_says_that_it_is_not_offered(pair):
    own = {"add", "extend", "sample", "empty", "stats", "state_dict", "load_state_dict"}
    own.add("set_sampler")
    others = set(METHODS) - own - set(INHERITED.split())
    assert {"dumps", "loads", "set_", "update_", "set_storage", "as_dataset"} & {*METHODS} < others
    for name in others:
        with pytest.raises(NotImplementedError, match=f"does not offer {name}"):
            getattr(pair[0], name)()
    assert issubclass(Replay, ReplayBuffer)


def test_single_rows_are_not_frames_and_need_every_field(pair):
    ours, _, rows = pair
    ours.extend(rows[:9])
    assert list(ours.batches_due()) == []
    ours.extend(ours.sample())
    with pytest.raises(KeyError, match="action"):
        ours.extend(rows[:2].exclude("action"))
    with pytest.raises(KeyError, match="extra"):
        ours.extend(rows[:2].set("extra", torch.ones(2)))


@pytest.mark.parametrize(
    "task, options",
    [
        ("image", {}),
        ("vector", {"replay_buffer__n_step": 3}),
        ("vector", {"reward__densify": True}),
    ],
)
def test_linked_steps_are_forgotten_when_emptied(task, options):
    cfg, env, batches = build(task, env__frame_stack=2, replay_buffer__prioritized=True, **options)
    emptied, fresh = (refrl.make_replay_buffer(env, cfg) for _ in range(2))
    for batch in batches[:3]:
        emptied.extend(batch)
    emptied.add(batches[0][0, 0])
    emptied.empty()
    for buffer in (emptied, fresh):
        buffer.extend(batches[3])
    assert (emptied[:] == fresh[:]).all()
    assert set(names(emptied.sample(200))) == set(names(fresh[:]))


def test_a_priority_cannot_bring_back_a_row_that_is_not_stored(pair):
    cfg, env, _ = build(replay_buffer__size=CAPACITY, replay_buffer__prioritized=True)
    replay = refrl.make_replay_buffer(env, cfg)
    replay.extend(pair[2][:3])
    replay.update_priority(torch.tensor([-1, 1, 9]), torch.tensor([1e9, 1e6, 1e9]))
    replay.update_priority(8, 1e9)
    assert set(replay.sample(20)["index"].tolist()) == {1}


def test_slices_and_lists_are_refused(pair):
    ours, _, rows = pair
    with pytest.raises(NotImplementedError, match="slices"):
        ours.set_sampler(SliceSampler(slice_len=2))
    with pytest.raises(TypeError, match="takes a TensorDict"):
        ours.extend([rows[0], rows[1]])
