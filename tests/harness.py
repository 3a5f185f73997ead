"""Finds every script and trains it briefly, so that a new algorithm joins the tests by existing."""

import contextlib
import copy
import csv
import functools
import json
import operator
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from refrl.accelerate.function import Accelerated
from refrl.base import catalog, run_folder, sources
from refrl.base.settings import key_of, values_in
from refrl.launch.job import Job
from refrl.launch.messages import exit_status
from refrl.launch.overrides import _parses, rewrite
from refrl.policy.export import Deployed, PolicyFile
from refrl.policy.load import open_program
from refrl.run.checkpoint import Checkpoints
from refrl.run.run import Run
from tests import tasks

# Each of these applies to the scripts that have the key.
BRIEF = {
    "device": "cpu",
    "compile": "false",
    "collector.total_frames": 96,
    "collector.frames_per_batch": 16,
    "collector.init_random_frames": 32,
    "env.num_envs": 1,
    "network.hidden_sizes": "[16,16]",
    "network.actor_sizes": "[16,16]",
    "network.renorm_after": 4,
    "network.num_critics": 3,
    "optim.batch_size": 8,
    "optim.epochs": 2,
    "optim.sequence_length": 4,
    "optim.utd_ratio": 0.25,
    "optim.gradient_steps": 12,
    "loss.cloning_steps": 4,
    "loss.num_actions": 2,
    "loss.target_interval": 20,
    "exploration.anneal_frames": 40,
    "eval.episodes": 0,
    "eval.interval": 0,
    "logger.interval": 16,
}
LEARNING = {
    "network.hidden_sizes": "[32,32]",
    "network.actor_sizes": "[32,32]",
    "optim.batch_size": 64,
    "optim.epochs": 4,
    "optim.utd_ratio": 1,
    "optim.lr": 3e-3,
    "optim.actor_lr": 3e-3,
    "optim.critic_lr": 3e-3,
    "loss.gamma": 0.9,
    "loss.tau": 0.1,
    "loss.initial_alpha": 0.1,
    "loss.penalty_weight": 0.01,
    "loss.q_weight": 100,
    "loss.target_entropy_share": 0.5,
    "exploration.sigma": 0.3,
    "eval.episodes": 20,
}


@dataclass
class Script:
    path: Path

    def __post_init__(self):
        self.name, self.source = self.path.stem, self.path.read_text(encoding="utf-8")
        self.config = self.path.with_name(re.search(r'main\("(\w+)"\)', self.source)[1] + ".yaml")
        self.defaults = values_in(self.config)
        self.offline = "dataset" in self.defaults
        self.off_policy = "replay_buffer.size" in self.defaults
        refusal = re.search(r"env\.refuse\((.*?)\)", self.source, re.DOTALL)
        self.refuses = set(re.findall(r"(\w+)=", refusal[1] if refusal else ""))
        kinds = {"box": "continuous", "discrete": "discrete"}
        self.action_kinds = [kind for kind, trait in kinds.items() if trait not in self.refuses]
        self.classic = "pendulum" if "box" in self.action_kinds else "cartpole"
        self.needs_goals = "hindsight.copies" in self.defaults
        if self.needs_goals or "optim.sequence_length" in self.defaults:
            self.classic = "reach" if self.needs_goals else "cartpole"

    @property
    def module(self):
        if "_module" not in vars(self):
            self._module = catalog.load_script(self.path)
        return self._module

    def only_known(self, settings):
        return [f"{key}={value}" for key, value in settings.items() if key in self.defaults]

    def on(self, task, **kwargs):
        """Overrides for online training on one of `tests.tasks`."""
        kwargs = {"actions": self.action_kinds[0], **kwargs}
        overrides = [f"env.name=tests.tasks:{task}", "env.restore=true"]
        overrides += [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
        overrides += ["env.wrappers=[tests.tasks.WithGoal]"] * self.needs_goals
        return overrides + self.only_known({"dataset": "null"})

    def learning(self):
        """Overrides under which any algorithm solves a one-step task in seconds."""
        budget = {"collector.total_frames": 8000, "env.num_envs": 8, "optim.lr": 1e-2}
        budget["collector.frames_per_batch"] = 128
        if "optim.epochs" not in self.defaults:  # one update a rollout
            budget |= {"collector.frames_per_batch": 16}
        if self.off_policy:
            budget = {"collector.total_frames": 700, "collector.init_random_frames": 200}
        return self.only_known(LEARNING | budget)

    def shared_graphs(self, folder):
        """A brief run with the graphs of `learning`, so that the tests compile them only once."""
        settings = {"collector.total_frames": 96 if self.off_policy else 512, "eval.episodes": 0}
        settings |= {"collector.init_random_frames": 64, "loss.cloning_steps": 0}
        overrides = [each for each in self.learning() if not key_of(each).endswith("lr")]
        overrides += [*self.on("Noise", observations="pair"), *self.only_known(settings)]
        if self.offline:
            task = tasks.Noise(self.action_kinds[0], "pair")
            overrides.append(tasks.record(folder / "pairs.npz", task, 100))
        return overrides

    def brief(self, *overrides):
        merged = {key_of(each): each for each in [*self.only_known(BRIEF), *overrides]}
        return list(merged.values())


SCRIPTS = {name: Script(path) for name, path in catalog.scripts().items()}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


# `make quick` runs the shared tests on one script of each kind, and the smoke test on all.
QUICK = ("ppo", "td3", "discrete_iql")


def _case(script, *values, quick=QUICK):
    marks = () if script.name in quick else pytest.mark.slow
    return pytest.param(script, *values, id="-".join([script.name, *values]), marks=marks)


def each_script(condition=lambda script: True, quick=QUICK, goals=False):
    """her_sac is left out unless `goals` is set: its agent is SAC's, and it refuses other tasks."""
    scripts = [script for script in SCRIPTS.values() if goals or not script.needs_goals]
    cases = [_case(script, quick=quick) for script in scripts if condition(script)]
    return pytest.mark.parametrize("script", cases)


# For what `refrl` does alike for all scripts.
each_kind = each_script(lambda script: script.name in QUICK)


def each_script_and_action_kind():
    cases = [
        _case(script, kind)
        for script in SCRIPTS.values()
        if not script.needs_goals
        for kind in script.action_kinds
    ]
    return pytest.mark.parametrize("script, actions", cases)


def first_actions(policy, observations):
    if (memory := getattr(policy, "initial_memory", None)) is None:
        return policy(observations)
    result = policy(observations, memory=memory.repeat(len(observations), 1, 1))
    return result["action"] if isinstance(result, dict) else result[0]


@dataclass
class Outcome:
    folder: Path
    status: int = 0
    parts: dict = field(default_factory=dict)
    batches: list = field(default_factory=list)
    first_weights: dict = field(default_factory=dict)
    restored: dict = field(default_factory=dict)  # the weights just after `run.track`

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text(encoding="utf-8"))

    @property
    def rows(self):
        """The rows of metrics.csv, without empty cells and times."""
        with (self.folder / "metrics.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        return [{k: float(v) for k, v in row.items() if v and "time/" not in k} for row in rows]

    def column(self, name):
        return [row[name] for row in self.rows if name in row]

    @property
    def state(self):
        """Every tensor of the newest checkpoint, by path."""
        return dict(tensors_in(Checkpoints(self.folder).load()["parts"]))

    @property
    def weights(self):
        return Checkpoints(self.folder).load()["parts"]["agent"]

    @property
    def steps(self):
        return torch.cat(self.batches, dim=1)

    def played(self, observations):
        """The exported policy's actions, each at an episode's start."""
        return first_actions(self.exported(), observations)

    def exported(self):
        return open_program(self.folder).module()


def tensors_in(value, path=""):
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(item, f"{path}/{key}")


def identical(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def assert_same_run(resumed, straight):
    assert identical(resumed.state, straight.state)
    assert resumed.rows == straight.rows
    keys = "status", "frames", "updates", "eval_return_mean", "compiled"
    assert [resumed.summary[key] for key in keys] == [straight.summary[key] for key in keys]


def _composing_once():
    """Hydra would first compose the whole config only to read `hydra.mode`."""
    return mock.patch("hydra._internal.hydra.Hydra.get_mode", return_value=None)


def _job_for(script, arguments):
    """What Hydra hands to a job, without running it."""
    seen = []
    with (
        mock.patch.object(Job, "run", lambda *given: seen.append(given)),
        _composing_once(),
        tempfile.TemporaryDirectory() as folder,
    ):
        script.module.main([*arguments, f"hydra.run.dir={folder}"])
    job, cfg, _, choices, _ = seen[0]
    return job, OmegaConf.to_container(cfg), choices


@functools.cache
def _parsed(override):
    return OverridesParser.create().parse_override(override)


@functools.cache
def _imports_in(source, package, imports=sources._imports):
    return list(imports(source, package))


_COMPOSED = {}
_SAME_EVERY_TIME = {
    "refrl.launch.job.values_in": functools.cache(values_in),
    "refrl.launch.presets.values_in": functools.cache(values_in),
    "refrl.base.run_folder._versions": functools.cache(run_folder._versions),
    "refrl.base.run_folder._commit": functools.cache(run_folder._commit),
    "refrl.base.sources._imports": lambda source, package: _imports_in(source, tuple(package)),
    "refrl.launch.overrides._parses": functools.cache(_parses),
}


def _is_plain(script, arguments):
    return script is SCRIPTS.get(script.name) and all(re.match(r"[\w.]+=", x) for x in arguments)


def run_directly(script, arguments):
    """Hydra takes half of a brief run's time, so here it composes each choice of presets once."""
    arguments = rewrite(arguments, script.config.stem)
    groups = [each for each in arguments if re.match(r"(env|preset|\w*tuned)=", each)]
    if (key := (script.name, *groups)) not in _COMPOSED:
        given = [re.sub(r"^\w*tuned=", "tuned=", each) for each in groups]
        _COMPOSED[key] = _job_for(script, given)
    job, values, choices = _COMPOSED[key]
    values = copy.deepcopy(values)
    for override in [_parsed(each) for each in arguments if each not in groups]:
        *sections, name = override.key_or_group.split(".")
        if sections[:1] == ["hydra"]:
            folder = Path(override.value())
            continue
        section = functools.reduce(operator.getitem, sections, values)
        assert name in section or "kwargs" in sections, f"{override.key_or_group} is not a key"
        section[name] = override.value()
    folder.mkdir(parents=True, exist_ok=True)
    overridden = [key_of(each) for each in arguments if not each.startswith("hydra.")]
    cfg = DictConfig(values)
    return exit_status(lambda: sys.exit(job.run(cfg, folder, choices, overridden)))


def accelerated_calls(train, script, *overrides):
    """Trains eagerly. Returns the agent, and each accelerated function with its last arguments."""
    calls, bind = {}, Accelerated.bind

    def record(function, args, kwargs, lends=False):
        flags = [arg for arg in args if isinstance(arg, bool)]
        calls[function.name, *flags] = (function.__wrapped__, args, kwargs)
        return bind(function, args, kwargs, lends)

    with mock.patch.object(Accelerated, "bind", record):
        return train(script, *overrides).parts["agent"], calls


@contextlib.contextmanager
def _without_exports():
    """Exporting takes longer than a brief run, so the module that would be exported is scored."""
    written = {}

    def write(file, name, weights):
        written[name] = file, copy.deepcopy(weights)

    def opened(folder, name="policy.pt2"):
        file, weights = written[name]
        policy = copy.deepcopy(file._policy).cpu()
        policy.load_state_dict(weights)
        module = Deployed(policy, file._spaces, torch.device("cpu")).eval()
        return SimpleNamespace(module=lambda: module)

    with (
        mock.patch.object(PolicyFile, "write", write),
        mock.patch("refrl.run.evaluation.open_program", opened),
    ):
        yield


class Trainer:
    """Copies, sweeps and flags always go through Hydra; so does all else with `through_hydra`."""

    def __init__(self, root, through_hydra=False):
        self._root, self._count, self.through_hydra = root, 0, through_hydra

    def __call__(self, script, *overrides, folder=None, **options):
        self._count += 1
        folder = folder or self._root / f"run{self._count}"
        script = SCRIPTS[script] if isinstance(script, str) else script
        return self.exactly(
            script, [*script.brief(*overrides), f"hydra.run.dir={folder}"], folder, **options
        )

    def resume(self, script, outcome, *overrides, **options):
        script = SCRIPTS[script] if isinstance(script, str) else script
        return self.exactly(
            script, [f"resume={outcome.folder}", *overrides], outcome.folder, **options
        )

    def exactly(self, script, arguments, folder, status=0, stop_at=None, watch=None, export=False):
        """`stop_at` sends SIGTERM at that step. `watch(run, parts)` follows every iteration.

        Only with `export` does the folder get a policy.
        """
        outcome, track, advance = Outcome(folder), Run.track, Run.advance

        def tracking(run, env, policy, *args, **parts):
            outcome.parts = parts | {"env": env, "policy": policy, "run": run}
            outcome.first_weights = copy.deepcopy(parts["agent"].state_dict())
            track(run, env, policy, *args, **parts)
            outcome.restored = copy.deepcopy(parts["agent"].state_dict())

        def advancing(run, steps=None):
            if steps is not None:
                outcome.batches.append(steps.clone())
            if stop_at and run.step + (1 if steps is None else steps.numel()) >= stop_at:
                signal.raise_signal(signal.SIGTERM)
            advance(run, steps)
            if watch:
                watch(run, outcome.parts)

        def save_policy(file, *, retrace=False, save=PolicyFile.save):
            if retrace or stop_at or status or watch:  # otherwise the last export replaces it
                save(file, retrace=retrace)

        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(Run, "track", tracking))
            patches.enter_context(mock.patch.object(Run, "advance", advancing))
            patches.enter_context(mock.patch.object(PolicyFile, "save", save_policy))
            if not export:
                patches.enter_context(_without_exports())
            try:
                if self.through_hydra or not _is_plain(script, arguments):
                    if not any("hydra.mode" in each for each in arguments):
                        patches.enter_context(_composing_once())
                    script.module.main(arguments)
                else:
                    for target, remembered in _SAME_EVERY_TIME.items():
                        patches.enter_context(mock.patch(target, remembered))
                    outcome.status = run_directly(script, arguments)
            except SystemExit as stop:
                outcome.status = stop.code
        assert outcome.status == (130 if stop_at else status)
        return outcome


def compose(script, *overrides, through_hydra=False):
    """The config that a command line gives, without training."""
    script, seen = SCRIPTS[script] if isinstance(script, str) else script, []
    skip_training = mock.patch("refrl.launch.job.Job._train", lambda _, job: seen.append(job.cfg))
    with skip_training, tempfile.TemporaryDirectory() as folder:
        arguments = [*overrides, f"hydra.run.dir={folder}"]
        Trainer(None, through_hydra).exactly(script, arguments, folder)
    return OmegaConf.merge(seen[0], {"device": "cpu"})


def launch(*arguments, cwd, prefix=(), **environment):
    """Start Python in a process group of its own, with no standard input."""
    return subprocess.Popen(
        [*prefix, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )


@functools.cache
def loopback_only():
    """A prefix that runs a command in a network namespace of its own, if the machine allows one."""
    up = 'ip link set lo up && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", up, "-"]
    works = shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    return prefix if works else []


def finish(process, status=0):
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.02)


def logged_rows(folder):
    path = folder / "metrics.csv"
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


def edited(script, folder, *replacements):
    """A copy of the script's folder, with the script changed."""
    shutil.copytree(script.path.parent, folder)
    source = script.source
    for old, new in replacements:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (folder / script.path.name).write_text(source, encoding="utf-8")
    return Script(folder / script.path.name)
