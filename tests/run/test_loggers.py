"""wandb and TensorBoard get what metrics.csv gets. wandb stays offline."""

import io
import shlex
import threading
from unittest import mock

import numpy as np
import pytest
import wandb
from omegaconf import OmegaConf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.cli import cli

from tests.harness import SCRIPTS, edited

TASK = ("env=pendulum", "env.kwargs.g=9")
KEY = "0" * 40

pytestmark = [pytest.mark.slow, pytest.mark.extras]


@pytest.fixture
def no_key(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")  # should the fallback ever break
    yield
    wandb.teardown()  # or it would remember the key


def test_wandb_without_a_key_logs_offline_and_continues_the_same_run(train, no_key, capsys):
    run = train.resume("sac", train("sac", *TASK, "logger.backend=wandb", stop_at=48))
    wandb.teardown()
    command = shlex.split(capsys.readouterr().err.rpartition("upload later: ")[2].splitlines()[0])
    parsed = cli.sync.make_context("sync", command[2:]).params  # refuses an unknown flag
    assert set(parsed.get("paths") or parsed["path"]) == {*map(str, run.folder.glob("*/offline-*"))}
    parts = list(run.folder.glob("wandb/offline-run-*/*.wandb"))
    assert {part.stem for part in parts} == {f"run-{run.summary['id']}"}
    assert any(b"loss/critic" in part.read_bytes() for part in parts)


def test_wandb_finds_a_key_wherever_it_keeps_one(train, no_key, tmp_path):
    hosts = "127.0.0.1:9", "127.0.0.1"  # older releases leave out the port
    entries = [f"machine {host} login user password {KEY}\n" for host in hosts]
    (tmp_path / ".netrc").write_text("".join(entries), "utf-8")
    with mock.patch("wandb.init") as init:
        init.return_value.step = 0
        train("sac", *TASK, "logger.backend=wandb")
    assert init.call_args.kwargs["mode"] == "online"


def test_wandb_gets_the_whole_config_and_every_row_at_its_step(train, no_key, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    with mock.patch("wandb.init") as init:
        init.return_value.step = 0
        run = train("sac", *TASK, "logger.backend=wandb")
        other = train("sac", *TASK, "logger.backend=wandb")
    first, second = (call.kwargs for call in init.call_args_list)
    assert (first["mode"], first["resume"]) == ("online", "allow")
    assert first["config"] == OmegaConf.to_container(OmegaConf.load(run.folder / "config.yaml"))
    assert first["id"] == run.summary["id"] != second["id"] == other.summary["id"]
    assert [call.kwargs["step"] for call in init.return_value.log.call_args_list] == 2 * run.column(
        "step"
    )
    assert init.return_value.finish.call_count == 2


def test_wandb_goes_offline_when_it_cannot_connect_though_its_service_hangs(
    train, no_key, monkeypatch
):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setattr("refrl.run.log.backends.CONNECT_SECONDS", 0.1)
    offline, over = mock.Mock(dir="files"), threading.Event()
    with (
        mock.patch(
            "wandb.init", side_effect=[wandb.errors.CommError("timed out"), offline]
        ) as init,
        mock.patch("wandb.teardown", side_effect=over.wait) as teardown,
    ):
        train("sac", *TASK, "logger.backend=wandb")
    over.set()
    assert teardown.call_count == 1
    assert [call.kwargs["mode"] for call in init.call_args_list] == ["online", "offline"]
    assert offline.log.call_count == 6


def test_tensorboard_has_every_row_once_after_a_resume(train):
    run = train.resume("sac", train("sac", *TASK, "logger.backend=tensorboard", stop_at=64))
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss/critic")
    assert [event.step for event in events] == [48, 64, 80, 96]
    assert [event.value for event in events] == pytest.approx(run.column("loss/critic"))


def with_media(folder):
    media = (
        """{"histogram/action": steps["action"], "image/ramp": torch.arange(12).view(3, 4) / 11}"""
    )
    loop = "for steps in collector:\n"
    return edited(SCRIPTS["sac"], folder, (loop, f"{loop}        run.log({media})\n"))


def test_tensorboard_gets_histograms_and_images(train, tmp_path):
    run = train(with_media(tmp_path / "copy"), *TASK, "logger.backend=tensorboard")
    events = EventAccumulator(str(run.folder / "tensorboard"), {"histograms": 0, "images": 0})
    histograms, images = events.Reload().Histograms("histogram/action"), events.Images("image/ramp")
    assert [each.step for each in histograms] == run.column("step") == [i.step for i in images]
    last = histograms[-1].histogram_value
    assert last.sum == pytest.approx(run.steps["action"].flatten()[-int(last.num) :].sum().item())
    picture = np.array(Image.open(io.BytesIO(images[0].encoded_image_string)))
    assert picture.shape == (3, 4, 3) and picture[..., 0].ravel()[[0, -1]].tolist() == [0, 255]


def test_wandb_gets_histograms_and_images(train, no_key, tmp_path):
    run = train(with_media(tmp_path / "copy"), *TASK, "logger.backend=wandb")
    wandb.teardown()
    (part,) = run.folder.glob("wandb/offline-run-*")
    assert b"histogram/action" in next(part.glob("*.wandb")).read_bytes()
    assert {Image.open(file).size for file in part.rglob("ramp*.png")} == {(4, 3)}
