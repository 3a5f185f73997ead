import base64
import csv
import json
import re
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import yaml

from refrl.base.errors import InputError
from refrl.tools.report import draw_curves, find_runs, write_report
from refrl.tools.report.findings import examine
from refrl.tools.report.paper import paper_files
from refrl.tools.report.published import ORIGINS
from refrl.tools.report.statistics import estimate, interquartile_mean
from refrl.tools.report.tables import csv_files
from refrl.tools.report.terminal import score_table
from refrl.tools.report.view import View

pytestmark = pytest.mark.extras

HEADER = "step,train/return,eval/return,time/seconds\n"


@pytest.fixture
def add(tmp_path):
    """Write the next run folder. Its seed is its number unless one is given."""
    folders = []

    def add(score=1.0, config=None, metrics=HEADER + "100,,1,2\n", **changes):
        summary = {
            "format": 1,
            "status": "finished",
            "algorithm": "sac",
            "env": "Hopper-v4",
            "dataset": None,
            "seed": len(folders),
            "eval_return_mean": score,
            "script_sha256": ["a" * 64],
            "choices": {"preset": "none"},
        } | changes
        settings = {
            "seed": summary["seed"],
            "collector": {"total_frames": 1_000_000},
            "eval": {"episodes": 10},
            "loss": {"gamma": 0.99},
        } | (config or {})
        folder = tmp_path / "runs" / f"{len(folders):02}"
        folders.append(folder)
        folder.mkdir(parents=True)
        (folder / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
        (folder / "config.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
        (folder / "metrics.csv").write_text(metrics, encoding="utf-8")
        return folder

    return add


@pytest.fixture
def table(tmp_path):
    """Some columns of one of the report's CSV files, without the cost of drawing."""

    def table(name, *columns):
        text = csv_files(examine(find_runs([tmp_path / "runs"])))[f"{name}.csv"]
        rows = [tuple(row[key] for key in columns) for row in csv.DictReader(text.splitlines())]
        return rows if len(columns) > 1 else [row[0] for row in rows]

    return table


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([7], 7), ([1, 2, 9], 4), ([100, 1, 2, 4], 3), ([0, 1, 2, 3, 4, 7, 50, 900], 4)],
)
def test_interquartile_mean(scores, expected):
    assert interquartile_mean(np.array(scores)) == expected


def test_interval_of_the_mean_approaches_the_normal_one():
    scores = np.arange(200.0)
    half_width = 1.96 * scores.std() / 200**0.5
    result = estimate([scores])
    assert result.mean_low == pytest.approx(99.5 - half_width, abs=0.6)
    assert result.mean_high == pytest.approx(99.5 + half_width, abs=0.6)
    assert estimate([scores[::-1]]) == result


def test_bootstrap_resamples_within_each_task():
    stratified = estimate([[0, 0, 0], [10, 10, 10]])
    assert (stratified.iqm_low, stratified.iqm_high) == (5, 5)
    assert estimate([[0, 0, 0, 10, 10, 10]]).iqm_low < 5


def test_scores_are_the_last_not_the_best(add, table):
    for score in (1, 2, 4, 13):
        add(score, metrics=HEADER + "100,,999,1\n200,,0,2\n")
    add(-3, algorithm="td3")
    assert table("scores", "counted", "mean", "std", "iqm", "iqm_low", "iqm_high") == [
        ("4", "5", f"{30**0.5:.8g}", "3", "1", "13"),
        ("1", "-3", "", "-3", "", ""),
    ]


def test_incidental_settings_do_not_split_a_group(add, table):
    add()
    add(
        config={
            "collector": {"total_frames": 1e6},
            "device": "cuda",
            "threads": 4,
            "compile": True,
            "resume": "old",
            "logger": {"backend": "wandb"},
            "checkpoint": {"interval": 5},
            "eval": {"episodes": 10, "video": True},
            "env": {"workers": 2, "restore": "replay"},
            "replay_buffer": {"scratch_dir": "scratch"},
        }
    )
    assert table("scores", "label", "runs", "flags") == [("sac", "2", "")]


def test_groups_are_named_by_what_differs(add, table):
    add()
    add(config={"loss": {"gamma": 0.9}, "mine": [1, 2]})
    add(algorithm="td3")
    add(algorithm="td3", script_sha256=["b" * 64])
    add(algorithm="td3", script_sha256=["a" * 64, "b" * 64])
    assert table("scores", "label", "flags") == [
        ("sac loss.gamma=0.9 mine=[1,2]", ""),
        ("sac loss.gamma=0.99 mine=(unset)", ""),
        ("td3 script=aaaaaaaa", ""),
        ("td3 script=aaaaaaaa+bbbbbbbb", "the script was edited before a resume"),
        ("td3 script=bbbbbbbb", ""),
    ]


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        ({"seed": 0}, "duplicate seed 0 in 2 finished runs"),
        ({"env": "Hopper-v5"}, "task version (Hopper-v4, Hopper-v5)"),
        ({"config": {"collector": {"total_frames": 1_000_005}}}, "budget (1000000, 1000005 steps)"),
        ({"config": {"eval": {"episodes": 3}}}, "evaluation (eval.episodes=10, eval.episodes=3)"),
        ({"hardware": "large"}, "2 kinds of hardware"),
        ({"status": "diverged"}, "1 of 2 runs not counted (1 diverged)"),
        ({"metrics": ""}, "the curve lacks 1 of the finished runs"),
        ({"metrics": "step,loss\n1,2\n"}, "no eval/return can be read from metrics.csv (--metric"),
    ],
)
def test_flags(add, table, changes, flag):
    add(hardware="small")
    add(**changes)
    assert all(flag in flags for flags in table("scores", "flags"))


def test_a_greedy_evaluation_is_the_same_with_or_without_epsilon(add, table):
    add()
    add(algorithm="dqn", config={"eval": {"episodes": 10, "epsilon": 0.0}})
    assert table("scores", "flags") == ["", ""]


def test_without_a_dataset_the_offline_steps_are_no_part_of_the_budget(add, table):
    add()
    add(algorithm="iql", config={"optim": {"gradient_steps": 1_000_000}})
    assert table("scores", "flags") == ["", ""]


def test_with_a_dataset_the_budget_is_updates_and_frames(add, tmp_path):
    add(dataset="mine-v0", config={"optim": {"gradient_steps": 5}})
    assert [run.budget for run in find_runs([tmp_path])] == [1_000_005]


def test_bad_runs_are_listed_and_not_counted(add, table):
    add(10)
    add(99, status="interrupted")
    add(None, status="diverged", error="loss/critic is nan")
    add(None)
    add(float("nan"))
    add(format=99)
    (add() / "summary.json").write_text("[]", encoding="utf-8")
    (add() / "summary.json").write_text("", encoding="utf-8")
    assert table("scores", "runs", "counted", "mean") == [("5", "1", "10")]
    assert table("runs", "status", "counted", "problem") == [
        ("finished", "1", ""),
        ("interrupted", "0", ""),
        ("diverged", "0", "loss/critic is nan"),
        ("finished", "0", ""),
        ("finished", "0", ""),
        ("unreadable", "0", "summary.json: written by a newer refrl (format 99)"),
        ("unreadable", "0", "summary.json: not written by refrl"),
        ("unreadable", "0", "summary.json: Expecting value: line 1 column 1 (char 0)"),
    ]


def test_a_run_without_a_config_is_not_taken_for_a_seed(add, table):
    add()
    (add() / "config.yaml").unlink()
    (add() / "config.yaml").write_text("a: [", encoding="utf-8")
    assert table("scores", "label") == ["sac", "sac (no config)", "sac (no config)"]


def test_each_run_is_found_once(add, tmp_path):
    first, second, nested = add(), add(), add()
    nested.rename(first / "checkpoints")
    (tmp_path / "runs" / "loop").symlink_to(tmp_path / "runs")
    (tmp_path / "summary.json").write_text("{}", encoding="utf-8")
    assert [run.folder for run in find_runs([tmp_path, second])] == [tmp_path, first, second]


def test_curves_average_finished_runs(add, table):
    add(metrics=HEADER + "50,7,,1\n100,,1,2\n200,,3,4\n300,,5,6\n")
    add(metrics=HEADER + "100,,3,4\n300,,11,10\n400,,9")
    add(status="diverged", metrics=HEADER + "100,,-1000,1\n")
    assert table("curves", "step", "seconds", "runs", "mean", "low", "high") == [
        ("100", "3", "2", "2", "1", "3"),
        ("200", "5.5", "2", "5", "3", "7"),
        ("300", "8", "2", "8", "5", "11"),
    ]


def test_curves_of_unfinished_runs_are_not_extrapolated(add, table):
    add(status="running", metrics=HEADER + "100,,1,1\n200,,5,2\n300,,nan,3\n")
    add(status="running", metrics=HEADER + "100,,3,9\n")
    assert table("curves", "seconds", "runs", "mean", "low") == [
        ("5", "2", "2", "1"),
        ("5", "1", "5", ""),
    ]


def test_curves_fall_back_to_smoothed_training_returns(add, table):
    add(metrics=HEADER + "".join(f"{step},{step},,1\n" for step in range(1, 401)))
    points = table("curves", "metric", "step", "mean")
    assert len(points) == 100
    assert points[0] == ("train/return", "4", "2.5")
    assert points[-1] == ("train/return", "400", "398.5")
    assert "the curve shows train/return" in table("scores", "flags")[0]


def test_scores_across_tasks_are_scaled_by_task(add, table):
    for algorithm, env, scores in [
        ("sac", "Hopper-v4", (50, 100)),
        ("td3", "Hopper-v4", (0, 50)),
        ("sac", "Ant-v4", (-2, 2)),
        ("td3", "Ant-v4", (-2, -1)),
        ("ppo", "Ant-v4", (0, 0)),
    ]:
        for score in scores:
            add(score, algorithm=algorithm, env=env)
    assert table("across_tasks", "label", "runs", "mean", "iqm") == [
        ("sac", "4", "0.625", "0.75"),
        ("td3", "4", "0.1875", "0.125"),
    ]


def test_published_scores_lead_with_the_paper(add, table):
    add(algorithm="td3", env="HalfCheetah-v4")
    assert table("published", "mean", "task", "origin")[:3] == [
        ("9636.95", "HalfCheetah-v1", "the paper"),
        ("9566.56", "HalfCheetah-v1", "the authors' code"),
        ("9583.22", "HalfCheetah-v4", "another implementation"),
    ]
    assert table("scores", "published_metric") == ["best point of the mean evaluation curve"]


def test_atari_scores_keep_their_task_version(add, table):
    add(algorithm="discrete_sac", env="ALE/Pong-v5", config={"collector": {"total_frames": 1e5}})
    assert table("published", "mean", "task") == [
        ("-20.98", "Pong (no version)"),
        ("-20.21", "PongNoFrameskip-v4"),
    ]


OFFLINE = {"collector": {}, "optim": {"gradient_steps": 1_000_000}}
D4RL = "data/halfcheetah_medium-v2.hdf5"


@pytest.mark.parametrize(("preset", "normalized"), [("none", 47.4), ("bc", 42.4)])
def test_d4rl_scores_become_returns(add, table, preset, normalized):
    add(algorithm="iql", dataset=D4RL, config=OFFLINE, choices={"preset": preset})
    expected = -280.178953 + normalized / 100 * (12135 + 280.178953)
    assert float(table("scores", "published_mean")[0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"config": {"collector": {"total_frames": 999_000}}},
        {"config": {"init_from": "old"}},
        {"env": "mine:Hopper-v4"},
        {"algorithm": "my_sac"},
        {"algorithm": "iql", "dataset": "mujoco/hopper/medium-v0", "config": OFFLINE},
        {"algorithm": "iql", "dataset": "hopper-medium-v2", "config": OFFLINE},
        {"algorithm": "iql", "dataset": D4RL},
        {"dataset": "Hopper.hdf5", "config": OFFLINE},
    ],
)
def test_no_published_score_for_another_experiment(add, table, changes):
    add(**changes)
    assert table("published", "mean") == []


def test_a_published_single_seed_does_not_lead_its_kind(add, table):
    add(algorithm="dqn", env="MountainCar-v0", config={"collector": {"total_frames": 120_000}})
    assert [float(mean) for mean in table("published", "mean")] == [-107, -100.85]


def test_a_long_label_is_given_once_and_widens_no_row(add, tmp_path):
    label = "long " * 80 + "end"
    add(config={"logger": {"label": label}})
    add(algorithm="td3")
    printed = score_table(examine(find_runs([tmp_path / "runs"])))
    assert printed.count(label) == 1
    assert max(len(line) for line in printed.splitlines() if label not in line) < 250


def test_every_published_score_is_explained():
    text = files("refrl.tools.report").joinpath("published_scores.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    assert all(re.search("return|score|curve", row["metric"]) and row["source"] for row in rows)
    assert {row["origin"] for row in rows} == set(ORIGINS)


def test_report_is_whole_and_names_stay_text(add, table, tmp_path, capsys):
    name = "=<script>$\\nope$\x1b日本"
    add(1, algorithm=name, env=name, config={"<b>": "<i>"}, hardware="@x")
    add(3, algorithm=name, env=name, config={"<b>": "<i>"})
    add(None, status="failed", error="<u>out of memory")
    out = tmp_path / "out"
    write_report([tmp_path], out)

    page = (out / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"<(script|b|i|u)>|https?://", page)
    assert "=&lt;script&gt;$\\nope$\\x1b日本" in page
    assert "&lt;u&gt;out of memory" in page
    assert base64.b64encode((out / "curves.png").read_bytes()).decode() in page
    assert (out / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert table("runs", "algorithm", "hardware")[0] == ("'=<script>$\\nope$\\x1b日本", "'@x")
    printed = capsys.readouterr().out
    assert "2.00 ± 1.41" in printed
    assert "failed: <u>out of memory" in printed
    assert "\x1b" not in printed
    assert all(str(file) in printed for file in out.iterdir())


def test_report_on_a_bare_summary(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 1, "status": "running"}', encoding="utf-8")
    write_report([tmp_path], tmp_path / "out")
    assert "unknown task" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_draw_curves_shows_the_given_runs(add, tmp_path):
    from matplotlib.image import imread

    for index in range(12):
        add(index, config={"width": index}, metrics="step,eval/return\n1,0\n2,1\n")
    add(env="Ant-v4")
    runs = [run for run in find_runs([tmp_path]) if run.env == "Hopper-v4"]
    draw_curves(runs, tmp_path / "new" / "hopper.png")
    assert imread(tmp_path / "new" / "hopper.png").shape[:2] == (416, 1560)  # one row


def test_bad_input_names_the_cause(add, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="absent is not a folder"):
        write_report([tmp_path / "absent"], tmp_path / "out")
    with pytest.raises(InputError, match="No runs in"):
        write_report([tmp_path], tmp_path / "out")
    run = add()
    with pytest.raises(InputError, match="it is a file"):
        write_report([run], run / "config.yaml")
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    with pytest.raises(InputError, match="needs the report extra"):
        write_report([run], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_import_needs_neither_torch_nor_matplotlib():
    code = "import sys, refrl.tools.report; assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def viewed(tmp_path, **options):
    return examine(find_runs([tmp_path / "runs"]), View(**options))


def test_a_metric_is_plotted_and_its_last_value_scored_and_smoothing_spares_the_score(
    add, tmp_path
):
    for last in (6, 10):
        add(metrics=f"step,info/cost,eval/return\n10,0,\n20,3,\n30,{last},\n40,,1\n")
    add()
    plain, smoothed = (viewed(tmp_path, metric="info/cost", smooth=n) for n in (1, 2))
    assert plain.groups[0].scores == smoothed.groups[0].scores == [6, 10]
    assert plain.curves[0].mean.tolist() == [0, 3, 8]
    assert smoothed.curves[0].mean.tolist() == [0, 1.5, 5.5]
    assert [run.problem for run in plain.left_out] == ["no finite info/cost"]
    assert not plain.published[plain.groups[0]] and viewed(tmp_path).published
    with pytest.raises(InputError, match="Did you mean info/cost"):
        viewed(tmp_path, metric="info/costs")


def test_ignoring_the_label_merges_labelled_groups(add, tmp_path):
    add(1, {"logger": {"label": "a"}})
    add(3, {"logger": {"label": "b"}})
    assert len(viewed(tmp_path).groups) == 2
    assert len(viewed(tmp_path, ignore=["logger.label"]).groups) == 1


def test_ignoring_a_key_merges_its_groups_and_says_so(add, tmp_path):
    add(1, {"loss": {"gamma": 0.9}})
    add(3, script_sha256=["b" * 64])
    assert len(viewed(tmp_path, ignore=["loss.gamma"]).groups) == 2
    merged = viewed(tmp_path, ignore=["loss", "script"])
    assert [group.scores for group in merged.groups] == [[1, 3]]
    assert "--ignore merged runs that differ in loss.gamma, script" in str(merged.flags[0])
    for key, cause in {"loss.gama": "Did you mean loss.gamma", "env.name": "tasks"}.items():
        with pytest.raises(InputError, match=cause):
            viewed(tmp_path, ignore=[key])


def test_a_label_names_a_group_but_hides_no_difference(add, table):
    for label, gamma in [("ours", 0.9), ("ours", 0.9), ("theirs", 0.5), ("theirs", 0.6)]:
        add(config={"logger": {"label": label}, "loss": {"gamma": gamma}})
    add(config={"env": {"info_keys": []}, "eval": {"episodes": 10, "stop_at": None}})
    add()
    expected = {"ours": "2", "sac": "2", "theirs loss.gamma=0.5": "1", "theirs loss.gamma=0.6": "1"}
    assert dict(table("scores", "label", "runs")) == expected


def test_comparisons(add, tmp_path):
    for label, scores in {
        "a": [3, 4, 5, 6, 7],
        "b": [1, 2, 3, 4, 5],
        "c": [0, 1],
        "d": [-9],
    }.items():
        for score in scores:
            add(score, {"logger": {"label": label}})
    pairs = {pair.a.label + pair.b.label: pair for pair in viewed(tmp_path).comparisons}
    assert list(pairs) == ["ab", "ac", "ad", "bc", "bd", "cd"]
    pair = pairs["ab"]
    assert (pair.difference, pair.p_improvement, pair.note) == (2, 20.5 / 25, "")
    half = 1.96 * (2 / 5 + 2 / 5) ** 0.5  # the resampled means are close to normal
    assert [pair.difference_low, pair.difference_high] == pytest.approx(
        [2 - half, 2 + half], abs=0.25
    )
    assert 0.4 < pair.p_low < pair.p_improvement < pair.p_high <= 1
    assert "too few seeds" in pairs["ac"].note and pairs["ac"].difference_low > 0
    assert "too few seeds" in pairs["ad"].note and pairs["ad"].difference_low is None


@pytest.mark.parametrize(
    ("label", "markdown", "tex"),
    [
        ("50% a_b", r"50% a\_b", r"50\% a\_b"),
        ("a|b <i>$x$", r"a\|b \<i\>\$x\$", r"a$|$b $<$i$>$\$x\$"),
        (r"\input{x}&#", r"\\input{x}\&#", r"$\backslash$input\{x\}\&\#"),
        ("[λ] é 中 n-step --", r"\[λ\] é 中 n-step --", r"{[}$\lambda${]} é U+4E2D n-step {-}{-}"),
    ],
)
def test_a_label_stays_text_in_a_paper(add, tmp_path, label, markdown, tex):
    for score in (-1, -3):
        add(score, {"logger": {"label": label}})
    files = paper_files(viewed(tmp_path))
    assert f"| Hopper-v4 | {markdown} | 2 | -2.00 ± 1.41 | -2.00 |" in files["scores.md"]
    assert rf"Hopper-v4 & {tex} & $2$ & $-2.00 \pm 1.41$ &" in files["scores.tex"]
