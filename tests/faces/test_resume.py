"""Runs that are stopped, killed or starved, and then resumed."""

import json
import os
import random
import re
import resource
import shutil
import signal
import time

import pytest
import torch

import mlff
from mlff.training import checkpoints
from mlff.training.folder import RunFolder

from .support import TINY, at_step, finish, flags, start, stopped_run, weights

KILLS = int(os.environ.get("MLFF_KILLS", 3))


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saved_step(run):
    return int(folder.name[5:]) if (folder := RunFolder(run).latest()) else 0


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


@pytest.mark.parametrize(
    "name",
    ["network-0.safetensors", "classes-0-7.safetensors", "progress.json", "../split.safetensors"],
)
def test_damaged_checkpoint(cli, people, run, name):
    file = RunFolder(run).latest() / name
    whole = file.read_bytes()
    half = len(whole) // 2
    for content in whole[:half].ljust(len(whole), b"\0"), bytes(99) + whole[99:], whole[:half]:
        file.write_bytes(content)
        cli("train", people, "--out", run, "--resume", fails=str(run / "checkpoints"))
        assert re.search("damaged|has changed|cannot load", cli.messages)


def test_settings_are_safe_from_the_first_moment(people, tmp_path, monkeypatch):
    def killed(*_):
        raise SystemExit

    (tmp_path / "p.txt").write_text("synthetic-0-001\nsynthetic-0-004\n")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.chdir(tmp_path)
        patch.setattr("mlff.training.run.open_as_spelled", killed)
        mlff.train(people, "run", **TINY, people="p.txt", method="am-softmax")
    with pytest.raises(mlff.MlffError, match="the run to resume has 2"):
        mlff.train(people, tmp_path / "run", resume=True, epochs=3)
    result = mlff.train(people, tmp_path / "run", resume=True)
    assert (result.people, result.method, result.steps) == (2, "am-softmax", 2)


@pytest.mark.parametrize(("given", "then"), [("float32", "float32"), (None, "bfloat16")])
def test_precision_follows_the_machine_unless_it_was_given(
    cli, people, tmp_path, monkeypatch, given, then
):
    monkeypatch.setattr("mlff.training.recipe.fast_precision", lambda _: "float32")
    stopped_run(people, tmp_path, precision=given)
    monkeypatch.setattr("mlff.training.recipe.fast_precision", lambda _: "bfloat16")
    cli("train", people, "--out", tmp_path, "--resume")
    assert f"back end, {then}." in cli.messages


def test_photos_are_found_again_by_content(cli, people, tmp_path):
    mlff.train(people, tmp_path / "whole", **TINY)
    run, folder = stopped_run(people, tmp_path / "run"), tmp_path / "people"
    for index, path in enumerate(sorted(people.glob("*/*"))):
        (person := folder / f"new {9 - int(path.parent.name[-1])}").mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(path, last := person / f"{99 - index}.png")
    moved = last.rename(folder / "new 9/moved.png")
    cli("train", folder, "--out", run, "--resume", fails="filed under other people")
    content = moved.rename(last).read_bytes()
    last.write_bytes(content[:-1] + b"x")  # the same name and size
    cli("train", folder, "--out", run, "--resume", fails="1 of its 56 are missing")
    last.write_bytes(content)
    cli("train", folder, "--out", run, "--resume")
    assert mlff.load(run).fingerprint() == mlff.load(tmp_path / "whole").fingerprint()
    assert mlff.load(run).people[0] == "new 9"


def test_a_checkpoint_is_written_and_read_in_small_parts(people, tmp_path, monkeypatch):
    mlff.train(people, tmp_path / "whole", **TINY)
    monkeypatch.setattr(checkpoints, "PART_BYTES", 2 * 3 * 32 * 4)  # two classes with their moments
    run = stopped_run(people, tmp_path / "run")
    parts = sorted(path.stem for path in RunFolder(run).latest().glob("classes-*"))
    assert parts == ["classes-0-2", "classes-2-4", "classes-4-6", "classes-6-7"]
    mlff.train(people, run, resume=True)
    torch.testing.assert_close(weights(run), weights(tmp_path / "whole"), rtol=0, atol=0)


RANKS = """
import sys, time, mlff, pytest, torch.distributed as dist
from mlff.training.run import _Run
from tests.faces.support import TINY, stopped_run

people, out = sys.argv[1:]
dist.init_process_group("gloo")
mlff.train(people, f"{out}/whole", **TINY)
stopped_run(people, f"{out}/broken")
finish = _Run.finish
_Run.finish = lambda run: time.sleep(0.5) or finish(run)
assert mlff.train(people, f"{out}/broken", resume=True).resumed_from_step == 3
mlff.load(f"{out}/broken")  # every rank has waited for it
dist.destroy_process_group()
"""


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_resume_with_the_same_bits_and_wait_for_the_model(people, tmp_path, ranks):
    (tmp_path / "ranks.py").write_text(RANKS)
    finish(start("ranks", people, tmp_path, ranks=ranks, path=tmp_path))
    torch.testing.assert_close(
        weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0
    )


UNGUARDED = """
import multiprocessing, os, signal, sys, mlff, pytest
from mlff.data import loading
from tests.faces.support import TINY, at_step

def die(_):
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

multiprocessing.set_start_method("forkserver")  # as from Python 3.14
loading.CACHE_BYTES = 0
at_step(pytest.MonkeyPatch(), 1, die)
mlff.train(*sys.argv[1:], **TINY, workers=2)
"""


def test_loaders_need_no_main_guard_and_end_with_the_run(people, tmp_path):
    (tmp_path / "unguarded.py").write_text(UNGUARDED)
    process = start("unguarded", people, tmp_path / "run", path=tmp_path)
    out, messages = process.communicate(timeout=60)  # the workers hold its pipes until they end
    assert (process.returncode, len(out.split())) == (-signal.SIGKILL, 2), messages


def test_two_ranks_resume_on_one_and_three(people, tmp_path):
    command = "mlff", "train", people, *flags(epochs=20), "--resume", "--json", "--out"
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


@pytest.mark.parametrize("change", ["list gone", "list moved", "people renamed"])
def test_run_on_some_people_outlives_their_list(people, tmp_path, change):
    folder, file = shutil.copytree(people, tmp_path / "people"), tmp_path / "p.txt"
    file.write_text("synthetic-0-001\nsynthetic-0-004\nsynthetic-0-005\n")
    mlff.train(folder, tmp_path / "whole", **TINY | {"epochs": 5}, people=file)
    run, given = stopped_run(folder, tmp_path / "run", epochs=5, people=file), {}
    (tmp_path / "others.txt").write_text("synthetic-0-001\nsynthetic-0-002\n")
    with pytest.raises(mlff.MlffError, match="started on other photos"):
        mlff.train(folder, run, resume=True, people=tmp_path / "others.txt")
    if change == "list gone":
        file.unlink()
    elif change == "list moved":
        given["people"] = file.rename(tmp_path / "q.txt")
    else:
        for person in list(folder.iterdir()):
            person.rename(folder / f"x{person.name}")
    assert mlff.train(folder, run, resume=True, **given).resumed_from_step == 3
    ends = weights(run), weights(tmp_path / "whole")
    torch.testing.assert_close(
        *({k: x[k] for k in x if k != "people"} for x in ends), rtol=0, atol=0
    )
