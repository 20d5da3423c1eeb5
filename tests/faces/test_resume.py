"""Runs that are stopped, killed or starved, and then resumed."""

import json
import os
import random
import resource
import shutil
import signal
import time

import pytest
import torch

import mlff
from mlff.training import checkpoints
from mlff.training.trainer import Trainer

from .support import TINY, finish, flags, start, weights

KILLS = int(os.environ.get("MLFF_KILLS", 3))


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saved_step(run):
    return int(folder.name[5:]) if (folder := checkpoints.latest(run)) else 0


def test_kills_change_no_bit(people, tmp_path):
    options = flags(epochs=3 * KILLS, batch_size=6, class_share=0.9)
    finish(start("mlff", "train", people, "--out", tmp_path / "whole", *options))
    run, rng = tmp_path / "broken", random.Random(0)
    command = "mlff", "train", people, "--out", run, *options, "--resume", "--json"
    for kill in range(KILLS):
        process, before = start(*command, "--checkpoint-seconds=0.05"), saved_step(run)
        wait_for(lambda before=before: saved_step(run) > before, process)
        time.sleep(rng.uniform(0, 0.1))
        if kill % 2 == 0:  # in the middle of a save
            wait_for((run / "checkpoints/draft").exists, process)
            time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.communicate()
    assert not (run / "model.safetensors").exists()
    step = saved_step(run)
    assert json.loads(finish(start(*command)))["resumed_from_step"] == step > 0
    torch.testing.assert_close(weights(run), weights(tmp_path / "whole"), rtol=0, atol=0)


def at_step(monkeypatch, when, action):
    step = Trainer.step

    def acting(trainer, number, *batch):
        if number == when:
            action(trainer)
        return step(trainer, number, *batch)

    monkeypatch.setattr(Trainer, "step", acting)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_writes_a_checkpoint(cli, people, tmp_path, monkeypatch, number):
    at_step(monkeypatch, 2, lambda _: signal.raise_signal(number))
    cli("train", people, "--out", tmp_path, *flags(), fails="stopped after step 3 of 6")
    cli("train", people, "--out", tmp_path, *flags(), fails="continue it with --resume")
    cli("train", people, "--out", tmp_path, "--resume", "--seed=1", fails="the run to resume has 0")
    assert cli("train", people, "--out", tmp_path, "--resume")["resumed_from_step"] == 3


def test_non_finite_loss_keeps_the_last_checkpoint(people, tmp_path, monkeypatch):
    at_step(monkeypatch, 2, lambda trainer: trainer.classifier.weight.fill_(torch.nan))
    with pytest.raises(mlff.MlffError, match="stopped being finite by step 3"):
        mlff.train(people, tmp_path, **TINY, checkpoint_seconds=0)
    monkeypatch.undo()
    assert mlff.train(people, tmp_path, resume=True)["resumed_from_step"] == 2


def test_full_disk_keeps_the_last_checkpoint(people, tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    at_step(
        monkeypatch, 2, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    )
    try:
        with pytest.raises(mlff.MlffError, match=r"cannot write a checkpoint .* File too large"):
            mlff.train(people, tmp_path, **TINY, checkpoint_seconds=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    monkeypatch.undo()
    assert mlff.train(people, tmp_path, resume=True)["resumed_from_step"] == 2


def test_finished_run_is_never_overwritten(cli, people, strangers, run):
    cli("calibrate", run, strangers, "--far=0.01")
    before = (run / "model.safetensors").read_bytes()
    cli("train", people, "--out", run, fails="holds a finished run")
    cli("train", strangers, "--out", run, "--resume", fails="started on other photos")
    assert cli("train", people, "--out", run, "--resume")["resumed_from_step"] == 75
    assert (run / "model.safetensors").read_bytes() == before


def test_damaged_checkpoint(cli, people, run):
    shard = next(checkpoints.latest(run).glob("*.safetensors"))
    size = shard.stat().st_size
    for content, cause in (b"x" * size, "cannot load the checkpoint"), (b"x", "has changed"):
        shard.write_bytes(content)
        cli("train", people, "--out", run, "--resume", fails=cause)


def test_two_ranks_resume_on_one_and_three(people, tmp_path):
    command = "mlff", "train", people, *flags(epochs=30), "--resume", "--json", "--out"
    process = start(*command, tmp_path, "--checkpoint-seconds=0.2", ranks=2)
    wait_for(lambda: saved_step(tmp_path) > 5, process)
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:  # noqa: PTH123
        os.kill(int(children.read().split()[-1]), signal.SIGKILL)
    process.communicate(timeout=60)
    assert process.returncode, "a job that loses a rank must fail, not hang"
    step = saved_step(tmp_path)
    for ranks in 1, 3:
        run = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-on-{ranks}"))
        result = json.loads(finish(start(*command, run, ranks=ranks)))
        assert result["resumed_from_step"] == step < result["steps"]
        assert result["accuracy"] > 0.9
