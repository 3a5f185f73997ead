"""Absurd sizes are refused, and slips are named."""

import sys

import pytest

from tests.conftest import ROOT
from tests.harness import SCRIPTS, edited, finish, launch

TD3 = SCRIPTS["td3"]
BOMB = "a0: &a0 [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 10)
)
ABSURD = {
    "td3 env.num_envs=1e9": "to 65536",
    "td3 env.frame_stack=1e9": "to 1024",
    "td3 optim.batch_size=1e12": "to 10000000",
    f"td3 optim.lr={10**400}": "must be a number",
    "td3 network.hidden_sizes=[1e9]": "at most 2,048 layers",
    "td3 network.hidden_sizes=[60000,60000]": "at most 2,048 layers",
    "td3 replay_buffer.size=1e12 collector.total_frames=1e12": "GB free",
    "crossq optim.batch_size=1": "from 2",
    "redq network.num_critics=1e9": "to 1000",
    "ppo collector.frames_per_batch=1e12": "to 100000000",
    # Within the limits, but not within this memory:
    "td3 network.hidden_sizes=[31000,31000]": "Memory ran out",
    "ppo collector.frames_per_batch=1e8 collector.total_frames=1e8": "Memory ran out",
    "copy/td3.py preset=bomb": "aliases expanded",
    "td3 --config-dir copy preset=bomb": "aliases expanded",
}
CAPPED = """
import resource, sys, psutil, refrl.cli, refrl.launch.job
cap = psutil.Process().memory_info().vms + 2 * 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for command in sys.argv[1:]:
    try:
        refrl.cli.main(["train", *command.split(), "env=pendulum", "compile=false"])
    except SystemExit as stop:
        print(f"status {stop.code}", file=sys.stderr)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_absurd_sizes_are_refused_under_a_cap_on_memory(tmp_path):
    edited(TD3, tmp_path / "copy")
    (tmp_path / "copy" / "preset" / "bomb.yaml").write_text(BOMB, encoding="utf-8")
    printed = finish(launch("-c", CAPPED, *ABSURD, cwd=tmp_path))
    assert "Traceback" not in printed and not list(tmp_path.glob("outputs/*/*")), printed
    for cause, message in zip(ABSURD.values(), printed.split("status 2\n")[:-1], strict=True):
        assert cause in message


@pytest.mark.parametrize(
    "added, meant",
    [
        ("loss.gama", "loss.gamma"),
        ("los.gamma", "loss.gamma"),
        ("lr", "optim.lr"),
        ("loss.w", None),
    ],
)
def test_an_added_key_that_is_nearly_a_real_one_is_named(added, meant, train, capsys):
    train(TD3, f"+{added}=0.5", "env.name=Missing-v0", status=2)
    printed = capsys.readouterr().err
    assert f"config. Did you mean {meant}?" in printed if meant else added not in printed


def test_a_misspelt_field_of_a_suite_is_named(tmp_path):
    entry = "- {script: td3, tasks: [ant], steps: 9, seeds: 1, steps_per_second: 1, overides: a}"
    (tmp_path / "mine.yaml").write_text(entry, encoding="utf-8")
    printed = finish(launch(ROOT / "scripts" / "reproduce.py", "mine.yaml", cwd=tmp_path), 2)
    assert "overides is not a field. Did you mean overrides?" in printed
    entry = entry.replace("overides", "name").replace("seeds: 1", "seeds: '1'")
    (tmp_path / "mine.YAML").write_text(entry, encoding="utf-8")
    printed = finish(launch(ROOT / "scripts" / "reproduce.py", "mine.YAML", cwd=tmp_path), 2)
    assert "seeds must be a number, not '1'" in printed
