"""Checks that both processes of a torchrun make: `together.py DEVICE CHECK...`.

They share launches, because starting a process takes longer than most of them.
"""

import contextlib
import copy
import io
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import refrl
from refrl.accelerate.exchange import Averager
from refrl.accelerate.function import Accelerator
from refrl.base.machine import select_device
from refrl.base.world import World, world
from refrl.run.checkpoint import Checkpoints
from refrl.utils.normalize import statistics_in
from tests import tasks
from tests.conftest import ROOT
from tests.harness import SCRIPTS, Script, Trainer, edited, identical, tensors_in
from tests.stand_in import StandIn

RANK, DEVICE = int(os.environ["RANK"]), sys.argv[1].replace("stand-in", "cuda")
BRIEF = ["env.num_envs=2", f"device={DEVICE}"]
train = Trainer(Path.cwd(), through_hydra=True)


def meet():
    with world.joined():
        world.gather(None)


def once(action, *args):
    if RANK == 0:
        action(*args)
    meet()


def data_for(script, **options):
    """Overrides for a dataset, where the script learns from one."""
    if not script.offline:
        return []
    path = Path(f"{script.name}.npz").absolute()
    once(tasks.record, path, tasks.Noise(script.action_kinds[0], **options), 101)
    return [f"dataset={path}"]


def saved(outcome, rank):
    return Checkpoints(outcome.folder, rank).load()["parts"]


def every_script_trains():
    copies = [Script(ROOT / "tests/fixtures/format_1/my_td3/td3.py")]
    for script in [*SCRIPTS.values(), *copies]:
        task = [*script.on("Noise"), *data_for(script), "network.normalize_observations=true"]
        outcome = train(script, *task[: -1 if script in copies else None], *BRIEF)
        summary, offline = outcome.summary, 12 * script.offline
        assert (summary["frames"], summary["step"], summary["processes"]) == (96, 96 + offline, 2)
        epochs = "optim.epochs" in script.defaults
        assert summary["updates"] == (16 + offline if script.off_policy else 24 if epochs else 6)
        assert outcome.steps.shape == (1, 48) and outcome.parts["collector"].frames == 96
        ours, theirs = (saved(outcome, rank)["agent"] for rank in (RANK, 1 - RANK))
        assert not identical(ours, outcome.first_weights)
        shared = [key for key in ours if key != "noise" and "running_" not in key]
        assert all(ours[key].equal(theirs[key]) for key in shared), script.name
        with world.joined():
            first, second = world.gather(outcome.steps["observation"].cpu())
        assert not first.equal(second)
        if script.offline:  # the dataset is dealt out, so that new frames weigh as they would
            with world.joined():
                assert sum(world.gather(len(outcome.parts["replay"]))) == 96 + 101


def a_dataset_is_dealt_from_all_over_also_when_a_resume_adds_frames():
    script, path = SCRIPTS["td3_bc"], Path("counted.npz").absolute()
    numbers = np.arange(1000, dtype=np.float32)  # one long episode
    arrays = {"observations": numbers[:, None].repeat(3, 1), "rewards": numbers}
    arrays |= {"actions": np.zeros((1000, 2), np.float32), "terminals": numbers == 999}
    once(lambda: np.savez(path, **arrays))
    task = [*script.on("Noise"), f"dataset={path}", *BRIEF, "replay_buffer.n_step=2"]
    offline = train(script, *task, "collector.total_frames=0")
    assert len(offline.parts["replay"]) == 1000
    meet()
    rows = train.resume(script, offline, "collector.total_frames=16").parts["replay"][:-8]
    ours, steps = rows["observation"][:, 0], rows["steps_to_next_obs"][:, 0]
    with world.joined():
        assert torch.cat(world.gather(ours)).sort().values.tolist() == numbers.tolist()
    assert abs(ours.mean() - 500) < 20 and steps.float().mean() > 1.9
    assert rows["next", "reward"][:, 0].allclose(ours + 0.99 * (steps - 1) * (ours + 1))


def statistics_and_rows_cover_both():
    outcome = train("ppo", *SCRIPTS["ppo"].on("Noise", observations="far"), *BRIEF,
                    "network.normalize_observations=true", "reward.normalize=true",
                    "logger.interval=0")  # fmt: skip
    with world.joined():
        steps = torch.cat(world.gather(outcome.steps.cpu()))
    seen = steps["observation"].flatten(0, 1).double()
    whole = refrl.Normalizer(outcome.parts["env"].observation_spec)
    whole.update(seen)
    (merged,) = statistics_in(outcome.parts["agent"])
    torch.testing.assert_close(merged.state_dict(), whole.state_dict(), check_device=False)
    assert round(float(outcome.parts["scale_rewards"].sums[0])) == 96
    totals = steps["episode_totals"].flatten(0, 1)
    returns = totals[totals[:, 1] > 0, 0]
    assert outcome.column("train/return") == [pytest.approx(float(returns.mean()), rel=1e-5)]


def two_halves_make_the_whole_update():
    torch.manual_seed(0)
    rows, first = torch.randn(3, 16, 4), nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def trained(rows, accelerator, device):
        network = copy.deepcopy(first).to(device)
        # Adam would hide a wrong scale.
        inner, outer = (torch.optim.SGD(network[i].parameters(), 0.5) for i in (0, 2))

        def update(batch):
            clipped = refrl.descend(inner, (network(batch) - 5).square().mean(), 0.1)
            return [clipped, refrl.descend(outer, (network(batch) - 5).square().mean())]

        update, norms = accelerator(update), []
        for number, batch in enumerate(rows):
            if number == 2 and RANK == 1:
                accelerator.recheck()  # it traces again, alone
            norms += update(batch.to(device))
        assert accelerator.compiled == accelerator.compile
        return [tensor.detach().cpu() for tensor in (*network.parameters(), *norms)]

    whole = trained(rows, Accelerator(compile=False), "cpu")
    assert whole[4] > 0.1  # so it was clipped
    for compiled in (False, True):
        with world.joined():
            world.use(device := select_device(DEVICE))
            with mock.patch("refrl.utils.optim.average_gradients", Averager(device)):
                accelerator = Accelerator(compiled, on_gpu=DEVICE == "cuda")
                halves = trained(rows.chunk(2, 1)[RANK], accelerator, device)
        torch.testing.assert_close(halves, whole)


def a_signal_to_one_stops_both_and_the_resume_is_exact():
    for name, rank in [("ppo", 1), ("dqn", 0), ("iql", 1)]:
        script = SCRIPTS[name]
        task = [*script.on("Noise"), *data_for(script), *BRIEF, "checkpoint.interval=32"]
        task += ["network.normalize_observations=true", f"compile={DEVICE == 'cuda'}"]
        straight = train(script, *task)
        stopped = train(script, *task, stop_at=60 if rank == RANK else None, status=130)
        steps = [Checkpoints(stopped.folder, r).load()["counters"][0] for r in (0, 1)]
        assert stopped.summary["status"] == "interrupted" and 48 <= steps[0] == steps[1] < 96
        meet()
        if name == "dqn":  # both go back to the checkpoint before
            once(lambda f: Checkpoints(f, 1).files()[-1].write_bytes(b"torn"), stopped.folder)
        resumed = train.resume(script, stopped)
        assert resumed.rows == straight.rows
        assert identical(*(dict(tensors_in(saved(run, RANK))) for run in (resumed, straight)))


def one_may_trace_again_or_fall_back_alone():
    script = SCRIPTS["ppo"]

    def disturb(run, parts):
        if RANK == 1:  # a new trace each time, until it gives up
            parts["agent"].note = run.step

    task = [*script.shared_graphs(None), f"device={DEVICE}", "collector.total_frames=1536"]
    outcome = train(script, *task, "compile=true", watch=disturb)
    assert outcome.summary["status"] == "finished" and not outcome.summary["compiled"]
    assert identical(*(saved(outcome, rank)["agent"] for rank in (0, 1)))


class OnlyTheSecond(tasks.Faulty):
    def __init__(self, actions, fault):
        super().__init__(actions, fault, after=20 if RANK else -1)


def failing(script, *overrides, status=1):
    with contextlib.redirect_stderr(io.StringIO()) as output:
        outcome = train(script, *BRIEF, *overrides, status=status)
    meet()
    assert RANK == 0 or "Error: process" not in output.getvalue()
    return outcome, output.getvalue()


def a_failure_in_one_ends_both_with_its_cause():
    ppo, task = SCRIPTS["ppo"], ["env.name=__main__:OnlyTheSecond", "env.kwargs.actions=box"]
    outcome, output = failing(ppo, *task, "env.kwargs.fault=raise")
    assert outcome.summary["status"] == "failed" and "the user's own bug" in output
    assert "process 1" in outcome.summary["error"] and "own bug" in outcome.summary["error"]
    outcome, _ = failing(ppo, *task, "env.kwargs.fault=observation")
    assert outcome.summary["status"] == "diverged" and "observation" in outcome.summary["error"]

    update = "run.log_update(update(batch))\n"
    step = "refrl.descend(self.optimizer, loss, cfg.optim.max_grad_norm)"
    for name, change, cause in [
        ("uneven", (update, f"{update}{' ' * 16}if int(__import__('os').getenv('RANK')): break\n"),
         "different numbers of updates"),
        ("own_step", (step, "self.zero_grad(); loss.backward(); self.optimizer.step()"),
         "differs between processes 0 and 1"),
    ]:  # fmt: skip
        once(edited, ppo, Path(name).absolute(), change)
        for on_this_machine in "21":  # 1 leaves every exchange to gloo
            with mock.patch.dict(os.environ, LOCAL_WORLD_SIZE=on_this_machine):
                outcome, _ = failing(Script(Path(name, "ppo.py").absolute()), *ppo.on("Noise"))
            assert cause in outcome.summary["error"] and outcome.summary["step"] == 0


def bad_input_is_refused_once():
    sac = SCRIPTS["sac"]
    for overrides, message in [
        (["env.num_envs=1", "optim.batch_size=9"], "optim.batch_size=10 env.num_envs=2"),
        (["optim.batch_size=2"], "one row to each process"),
        ([f"seed={RANK}"], "seed is 0 in process 0 and 1 in process 1"),
        (["device=cuda:0"], "one device for all processes"),
    ]:
        outcome, output = failing(sac, *sac.on("Noise"), *overrides, status=2)
        assert (message in output) == (RANK == 0) and not outcome.folder.exists(), output


def they_learn():
    for name in ("ppo", "sac", "iql"):
        script = SCRIPTS[name]
        task = [*script.on("Aim"), *BRIEF, *script.learning(), "eval.interval=500"]
        if script.offline:
            once(tasks.record, path := Path("aim.npz").absolute(), tasks.Aim(), 2000)
            task += [f"dataset={path}", "collector.total_frames=0", "optim.gradient_steps=500"]
            task += ["loss.inverse_temperature=10", "reward.scale=1"]
        outcome = train(script, *task)
        assert outcome.summary["eval_return_mean"] > 0.8, name  # the best constant scores 0.55


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        if sys.argv[1] == "stand-in":
            gloo = World._group
            stack.enter_context(mock.patch.object(World, "_group", lambda w, _: gloo(w, "gloo")))
            stack.enter_context(mock.patch.dict(os.environ, LOCAL_RANK="0"))
            stack.enter_context(StandIn())
        for check in sys.argv[2:]:
            print(check, flush=True)
            globals()[check]()
