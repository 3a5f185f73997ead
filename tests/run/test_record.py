"""A run folder records what happened, whatever people do to it and to their code."""

import csv
import io
import json
import shutil
import signal
import sys
import time
import zipfile
from unittest import mock

import pytest
import torch

from refrl.base import watchdog
from refrl.cli import main
from refrl.tools.report import find_runs
from refrl.tools.report.findings import examine
from tests import tasks
from tests.harness import (
    SCRIPTS,
    Script,
    Trainer,
    assert_same_run,
    edited,
    finish,
    launch,
    posix,
    wait_for,
)

TD3, PPO = SCRIPTS["td3"], SCRIPTS["ppo"]
TASK = "env=pendulum", "env.max_episode_steps=8", "eval.episodes=1"
pytestmark = pytest.mark.slow


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes().decode()).encode())


def refused(capsys, *arguments, status=2):
    with pytest.raises(SystemExit, match=str(status)):
        main(list(map(str, arguments)))
    return capsys.readouterr().err


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    train = Trainer(tmp_path_factory.mktemp("made"))
    return {"finished": train(TD3, *TASK, export=True), "stopped": train(TD3, *TASK, stop_at=64)}


@pytest.fixture
def finished(made, tmp_path):
    return type(made["finished"])(shutil.copytree(made["finished"].folder, tmp_path / "finished"))


@pytest.fixture
def stopped(made, tmp_path):
    return type(made["stopped"])(shutil.copytree(made["stopped"].folder, tmp_path / "stopped"))


# The code and the settings


def test_a_sweep_records_the_code_that_it_runs(train, tmp_path):
    sabotage = "    __import__('pathlib').Path(__file__).write_bytes(b'edited')\n    env = "
    script = edited(TD3, tmp_path / "copy", ("    env = ", sabotage))
    sweep = ["-m", *script.brief(*TASK[:2]), "seed=0,1", f"hydra.sweep.dir={tmp_path}/sweep"]
    train.exactly(script, sweep, tmp_path / "sweep")
    assert (tmp_path / "sweep/1/td3.py").read_text(encoding="utf-8") == script.source


def test_runs_are_grouped_by_what_their_code_does(train, tmp_path):
    versions = [
        ("GAIN = 1\n", ""),
        ('"""Knobs."""\nGAIN=1  # why\n', "# why\n"),
        ("GAIN = 2\n", ""),
    ]
    for seed, (knobs, comment) in enumerate(versions):
        change = "import refrl\n", f"import refrl\nfrom parts import knobs\n{comment}"
        script = edited(TD3, tmp_path / f"copy{seed}", change)
        (script.path.parent / "parts").mkdir()
        (script.path.parent / "parts" / "knobs.py").write_bytes(knobs.encode())
        run = train(script, *TASK[:2], f"seed={seed}", folder=tmp_path / "runs" / str(seed))
        assert (run.folder / "parts" / "knobs.py").read_bytes() == knobs.encode()
    groups = examine(find_runs([tmp_path / "runs"])).groups
    assert sorted([run.seed for run in group.runs] for group in groups) == [[0, 1], [2]]


def test_a_tasks_own_file_is_kept_and_its_edit_is_named(train, tmp_path, capsys, monkeypatch):
    script = edited(TD3, tmp_path / "copy")
    (task := script.path.with_name("own_task.py")).write_bytes(b"from tests.tasks import Noise\n")
    monkeypatch.chdir(task.parent)
    run = train(script, "env.name=own_task:Noise", stop_at=48, export=True)
    rewrite(task, lambda text: text + "X = 1\n")
    with mock.patch.dict("refrl.base.sources._IMPORTED", clear=True):  # as in a new process
        main(["eval", str(run.folder)])
        assert "own_task.py has been edited" in capsys.readouterr().err
        train.resume(Script(script.path), run)
    assert "own_task.py has been edited" in capsys.readouterr().err
    assert [b"X" in (run.folder / f"own_task{n}.py").read_bytes() for n in ("", ".1")] == [0, 1]


def test_an_edited_config_is_named_and_never_reported(stopped, train, capsys):
    config = stopped.folder / "config.yaml"
    rewrite(config, lambda text: text.replace("gamma: 0.98", "gamma: 0.5"))
    train.resume(TD3, stopped, status=2)
    assert "loss.gamma ran as 0.98, not 0.5" in capsys.readouterr().err
    assert find_runs([stopped.folder])[0].settings["loss.gamma"] == 0.98
    rewrite(config, lambda text: text.replace("gamma: 0.5", "gamma: 0.98").replace(" 96", " 112"))
    train.resume(TD3, stopped, status=2)
    assert f"resume={stopped.folder} collector.total_frames=112" in capsys.readouterr().err
    assert train.resume(TD3, stopped, "collector.total_frames=112").summary["step"] == 112


def test_leftover_checkpoints_are_neither_continued_nor_lost(stopped, finished, train, capsys):
    shutil.copytree(
        stopped.folder / "checkpoints", left := stopped.folder.parent / "left/checkpoints"
    )
    train(TD3, *TASK, "seed=1", folder=left.parent, status=2)
    assert "checkpoints" in capsys.readouterr().err and list(left.parent.iterdir()) == [left]
    shutil.rmtree(stopped.folder / "checkpoints")
    shutil.move(finished.folder / "checkpoints", stopped.folder)
    train.resume(TD3, stopped, status=2)
    assert "of another run" in capsys.readouterr().err


def test_inherited_statistics_give_way_to_the_new_task(train, monkeypatch):
    monkeypatch.setattr("refrl.utils.normalize.INHERITED_COUNT", 4)
    source = train(PPO, *PPO.on("Noise", observations="far"))
    run = train(PPO, *PPO.on("Noise"), f"init_from={source.folder}")
    mean = "network.normalize.mean"
    assert run.restored[mean].equal(source.weights[mean])
    assert run.weights[mean].tolist() == pytest.approx([1000 * 4 / 100] * 3, abs=2)


def test_files_that_are_missing_or_swapped_are_named(finished, stopped, train, capsys):
    rewrite(finished.folder / "metrics.csv", lambda text: text.replace(",-", ",-1"))
    assert not examine(find_runs([finished.folder])).curves
    assert "but the score is" in capsys.readouterr().err

    other = train(TD3, *TASK, "seed=1", export=True)
    shutil.copy(other.folder / "policy.pt2", finished.folder)
    main(["eval", str(finished.folder)])
    assert "not the one that this run exported" in capsys.readouterr().err
    next(finished.folder.glob("checkpoints/*96.pt")).unlink()
    train.resume(TD3, finished)
    assert "had reached step 96" in capsys.readouterr().err

    (stopped.folder / ".config.yaml").unlink()  # as `cp RUN/*` does
    rewrite(stopped.folder / "config.yaml", lambda text: text.replace("0.98", "0.5"))
    train.resume(TD3, stopped, status=2)
    (other.folder / "summary.json").unlink()
    edited_run, nameless = find_runs([stopped.folder, other.folder])
    assert "was edited" in edited_run.problem and "no summary.json" in nameless.problem


# Damage


def test_a_flipped_weight_is_noticed_and_exported_again(finished, train, capsys):
    path, before = finished.folder / "policy.pt2", (finished.summary, finished.rows)
    with zipfile.ZipFile(path) as archive:
        weights = next(entry for entry in archive.infolist() if "/weights/" in entry.filename)
        content = bytearray(path.read_bytes())
        content[content.index(archive.read(weights), weights.header_offset)] ^= 1
    path.write_bytes(content)
    assert f"resume={finished.folder}" in refused(capsys, "eval", finished.folder)
    train.resume(TD3, finished, export=True)
    main(["eval", str(finished.folder), "--json"])
    score = json.loads(capsys.readouterr().out.splitlines()[-1])["eval_return_mean"]
    assert (score, finished.rows) == (before[0]["eval_return_mean"], before[1])


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("mmap: Cannot allocate memory")])
def test_running_out_of_memory_is_not_damage(error, stopped, train, capsys):
    with mock.patch("torch.load", side_effect=error):
        train.resume(TD3, stopped, status=1)
    printed = capsys.readouterr().err
    assert "Memory ran out" in printed and "damaged" not in printed
    assert stopped.summary["status"] == "interrupted"


def newest_first(text):
    header, *rows = text.splitlines(keepends=True)
    return "".join([header, *rows[::-1]])


def with_notes(text):
    return "".join(f"{'notes' if 'step' in line else 'a b'},{line}\n" for line in text.splitlines())


SAVED_AGAIN = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "sorted": newest_first,
    "spaced names": lambda text: " " + text.replace(",", " , ", 1),
    "decorated": lambda text: "My run\n\n" + text.upper().replace("\n", "\n,,\n"),
    "no last newline": str.strip,
    "notes": with_notes,
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_metrics_that_were_saved_again_are_read_rightly(form, made, stopped, finished, train):
    def curve(run):
        (only,) = examine(find_runs([run.folder])).curves
        return only.steps.tolist(), only.mean.tolist(), only.seconds.tolist()

    for run in (stopped, finished):
        rewrite(run.folder / "metrics.csv", SAVED_AGAIN[form])
    assert curve(finished) == curve(made["finished"])
    train.resume(TD3, stopped)
    if form == "notes":
        assert (stopped.folder / "metrics.csv").read_bytes().count(b"a b") == 4
    else:
        assert_same_run(stopped, made["finished"])


def test_metrics_that_cannot_be_read_are_kept_and_named(stopped, train, capsys):
    path = stopped.folder / "metrics.csv"
    path.write_bytes(content := path.read_bytes().decode().encode("utf-16"))
    assert not examine(find_runs([stopped.folder])).curves
    assert "metrics.csv is not UTF-8" in capsys.readouterr().err
    train.resume(TD3, stopped)
    assert "metrics.unreadable.csv" in capsys.readouterr().err
    assert path.with_name("metrics.unreadable.csv").read_bytes() == content


def test_a_log_survives_an_edit_during_the_run_and_a_metric_named_step(train, capsys):
    def meddle(run, _):
        run.log({"step": 0.5})
        if run.step == 48:
            without_a_row = lambda text: text[: text.index("\n48,") + 1]  # noqa: E731
            rewrite(run.folder / "metrics.csv", lambda text: without_a_row(text).replace(",", ";"))

    run = train(TD3, *TASK[:2], watch=meddle)
    assert run.column("step") == [16, 32, 64, 80, 96] and set(run.column("script/step")) == {0.5}
    assert "lacks 1 of its 3 rows" in capsys.readouterr().err


# Someone else's folder


@pytest.mark.parametrize("name", ["shutil:copyfile", f"{__name__}:copy_of_a_file"])
@pytest.mark.parametrize("key", ["name", "wrappers"])
def test_the_standard_library_is_not_called(key, name, finished, capsys):
    path, target = finished.folder / "policy.json", finished.folder / "copy"
    description = json.loads(path.read_bytes())
    description["env"] |= {"wrappers": [name]} if key == "wrappers" else {"name": name}
    description["env"]["kwargs"] = {"src": str(path), "dst": str(target)} if key == "name" else {}
    path.write_text(json.dumps(description), encoding="utf-8")
    assert "standard library" in refused(capsys, "eval", finished.folder) and not target.exists()


copy_of_a_file = shutil.copyfile


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.extras
@pytest.mark.parametrize("entry", ["sample_inputs/model.pt", "constants/opaque_obj_0"])
def test_nothing_is_unpickled(entry, finished, capsys):
    path, mark, payload = finished.folder / "policy.pt2", finished.folder / "mark", io.BytesIO()
    torch.save(Touch(mark), payload)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries[f"{next(iter(entries)).partition('/')[0]}/data/{entry}"] = payload.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    assert "tensor" in refused(capsys, "eval", finished.folder) and not mark.exists()


# Endings


class Stuck(tasks.Noise):
    """At its 50th step it exits, sleeps, or waits where no handler of Python's can end it."""

    def __init__(self, how):
        super().__init__()
        self.how, self.left = how, 50

    def step(self, action):
        self.left -= 1
        if self.left == 0 and self.how == "exit":
            sys.exit(0)
        if self.left == 0:
            if self.how == "deaf":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            time.sleep(600)
        return super().step(action)


def test_an_environment_that_exits_has_failed(train, finished, capsys):
    task = f"env.name={__name__}:Stuck", "env.kwargs.how=exit"
    summary = train(TD3, *task, status=1).summary
    assert summary["status"] == "failed" and "called exit(0)" in summary["error"]
    with mock.patch("gymnasium.envs.classic_control.PendulumEnv.step", side_effect=SystemExit(0)):
        assert "called exit(0)" in refused(capsys, "eval", finished.folder, status=1)


@posix
@pytest.mark.parametrize("nohup", [False, True])
def test_a_hang_up_saves_unless_it_is_ignored(nohup, train):
    def hang_up(run, _):
        if run.step == 32:
            signal.raise_signal(signal.SIGHUP)

    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else lambda *_: None)
    try:
        run = train(TD3, *TASK[:2], watch=hang_up, status=0 if nohup else 130)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert run.summary["step"] == (96 if nohup else 48)


IMPATIENT = f"""
import {watchdog.__name__} as watchdog, refrl.cli
watchdog.REPORT_SECONDS, watchdog.GRACE_SECONDS, watchdog.POLL_SECONDS = 1, 1, 0.1
refrl.cli.main()
"""


@posix
@pytest.mark.parametrize("how, workers", [("deaf", 0), ("asleep", 1)])
def test_a_hung_step_is_reported_and_a_signal_ends_the_run(how, workers, tmp_path):
    from refrl.run.checkpoint import Checkpoints

    task = [f"env.name={__name__}:Stuck", f"env.kwargs.how={how}", f"env.workers={workers}"]
    task += ["checkpoint.interval=48", f"hydra.run.dir={tmp_path}/run"]
    process = launch("-c", IMPATIENT, "train", "td3", *TD3.brief(*task), cwd=tmp_path)
    wait_for(lambda: list(tmp_path.glob("run/checkpoints/*48.pt")), process)
    assert any("step() has not returned" in line for line in process.stdout)
    process.terminate()
    finish(process, 130)
    assert json.loads((tmp_path / "run/summary.json").read_bytes())["status"] == "interrupted"
    assert Checkpoints(tmp_path / "run").load()["counters"][0] == 48


def test_no_garbage_is_collected_while_the_watchdog_reads_another_threads_frames(monkeypatch):
    walk, seen = watchdog.traceback.walk_stack, []

    def walking(frame):
        for entry in walk(frame):
            seen.append(watchdog.gc.isenabled())
            yield entry

    monkeypatch.setattr(watchdog.traceback, "walk_stack", walking)
    watchdog._call_in_progress()
    assert set(seen) == {False} and watchdog.gc.isenabled()


def test_a_requeued_job_continues_its_own_run(tmp_path, monkeypatch):
    train = Trainer(tmp_path, through_hydra=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    for seed in (0, 1):
        train.exactly(TD3, TD3.brief(*TASK[:2], f"seed={seed}"), None, stop_at=48)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with mock.patch("time.strftime", return_value="later"):
        train.exactly(TD3, TD3.brief(*TASK[:2], "seed=0"), None)
    runs = sorted((run.seed, run.step) for run in find_runs([tmp_path / "outputs"]))
    assert runs == [(0, 96), (1, 48)]


def test_a_long_curve_is_averaged(finished):
    steps = range(100, 10_100)  # without the final step, whose row must be the summary's score
    with (finished.folder / "metrics.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("step", "eval/return"), *((i, i) for i in steps)])
    (curve,) = examine(find_runs([finished.folder])).curves
    assert curve.steps.tolist() == list(steps[4::5]) and (curve.mean == curve.steps - 2).all()
