"""Training on a busy machine, on a processor without bfloat16, and on a GPU."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

import mlff
from mlff import cores, kinship, process
from mlff.data import loading
from mlff.data.synthetic import synthetic_faces
from mlff.kinship import rbfn
from mlff.training import optimizers
from mlff.training.muon import Muon
from mlff.training.trainer import Trainer

from .support import TINY, at_step

several_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


@several_cores
def test_threads_give_way_to_busy_programs_and_come_back(monkeypatch):
    allowed, two = torch.get_num_threads(), set(sorted(os.sched_getaffinity(0))[:2])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: two)
    torch.set_num_threads(2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, two)
            with cores.sharing_cores(0) as adapt, cores.sharing_cores(2) as keep:
                time.sleep(cores.WINDOW_SECONDS)
                seen = [keep() or torch.get_num_threads(), adapt() or torch.get_num_threads()]
                monkeypatch.setattr(cores, "others_seconds", lambda _: 0)
                time.sleep(cores.WINDOW_SECONDS)
                seen.append(adapt() or torch.get_num_threads())
        finally:
            busy.kill()
            torch.set_num_threads(allowed)
    assert seen == [2, 1, 2]


@several_cores
def test_training_gives_way_and_restores_the_threads(people, tmp_path, monkeypatch):
    before, during = torch.get_num_threads(), []
    monkeypatch.setattr(cores, "WINDOW_SECONDS", 0)
    monkeypatch.setattr(cores, "others_seconds", lambda some: len(some) * time.monotonic() * 9)
    at_step(monkeypatch, 3, lambda _: during.append(torch.get_num_threads()))
    mlff.train(people, tmp_path, **TINY | {"threads": 0})
    assert (during, torch.get_num_threads()) == ([1], before)


@several_cores
def test_embedding_and_kinship_give_way_too(model, people, families, monkeypatch):
    pytest.importorskip("sklearn")
    before, during = torch.get_num_threads(), []
    monkeypatch.setattr(cores, "WINDOW_SECONDS", 0)
    monkeypatch.setattr(cores, "others_seconds", lambda some: len(some) * time.monotonic() * 9)
    monkeypatch.setattr("mlff.kinship.rbfn.Rbfn._descend", lambda rbfn, *_: note() or rbfn)

    def note(*_):
        during.append(torch.get_num_threads())

    model.network.register_forward_hook(note)
    model.embed(mlff.open_faces(people).photos())
    kinship.train(families, "paper")
    assert (during, torch.get_num_threads()) == ([1] * 21, before)


def test_kinship_can_give_way_at_every_step_of_a_fit():
    pytest.importorskip("sklearn")
    x, calls = torch.randn(1, 20, 4), []
    rbfn.Rbfn.fit(x, x, 3, lambda: calls.append(None))
    assert len(calls) == rbfn.STEPS


@pytest.mark.parametrize("shape", [(24, 27), (40, 9)])
def test_muon_is_pytorchs(shape):
    theirs, ours, exact = (torch.ones(shape) for _ in range(3))
    options = {"momentum": 0.9, "ns_steps": 4, "adjust_lr_fn": "match_rms_adamw"}
    steppers = (
        torch.optim.Muon([theirs], weight_decay=0.1, **options),
        Muon([ours], 0.1, torch.bfloat16),
        Muon([exact], 0.1, torch.float32),
    )
    for _ in range(3):
        theirs.grad = ours.grad = exact.grad = torch.randn(shape)
        for optimizer in steppers:
            optimizer.step()
    assert torch.equal(ours, theirs)
    assert (exact - theirs).norm() < 0.05 * (theirs - 1).norm()


def test_muon_skips_a_step_that_overflowed():
    scaled, plain, scaler = torch.ones(4, 4), torch.ones(4, 4), torch.amp.GradScaler("cpu")
    steppers = [Muon([x], 0.1, torch.float32) for x in (scaled, plain)]
    plain.grad = torch.randn(4, 4)
    steppers[1].step()
    for grad in plain.grad * torch.inf, plain.grad:
        scaled.grad = scaler.scale(grad)
        scaler.step(steppers[0])
        scaler.update()
    assert torch.equal(scaled, plain)


@pytest.mark.parametrize(("native", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_bfloat16_is_not_emulated(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    layer = torch.nn.Conv2d(3, 3, 3).to(memory_format=torch.channels_last)
    assert optimizers.NetworkOptimizers(layer, 0).all[-1].dtype is dtype


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bfloat16", "class_share": 0.5},
        {"precision": "float16", "accumulate": 2},
        {"method": "center-loss", "workers": 1},
    ],
    ids=str,
)
def test_no_step_waits_for_the_gpu(tmp_path, monkeypatch, settings):
    if "workers" in settings:
        monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    step, pinned = Trainer.step, []

    def watched(trainer, number, pixels, readable):
        # The first steps compile and tune. From then on the loop between the steps is watched too.
        torch.cuda.set_sync_debug_mode("error" if 5 <= number < trainer.steps - 1 else "default")
        pinned.append(pixels.is_pinned())
        return step(trainer, number, pixels, readable)

    monkeypatch.setattr(Trainer, "step", watched)
    try:
        options = TINY | {"device": "cuda", "epochs": 25} | settings
        assert mlff.train(synthetic_faces(7, 8), tmp_path, **options).accuracy > 0.5
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(pinned) == 75 and all(pinned)


def test_training_keeps_freed_memory_only_while_it_runs(people, tmp_path, monkeypatch):
    thresholds, during = {}, {}
    libc = SimpleNamespace(mallopt=thresholds.__setitem__)
    monkeypatch.setattr(process, "ctypes", SimpleNamespace(CDLL=lambda _: libc))
    at_step(monkeypatch, 1, lambda _: during.update(thresholds))
    mlff.train(people, tmp_path, **TINY)
    assert (during[process.TRIM_THRESHOLD], thresholds[process.TRIM_THRESHOLD]) == (
        1 << 30,
        64 << 20,
    )
