from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")
from triton.runtime.errors import OutOfResources

from mlff_kernels.ops import tuning


@pytest.fixture
def launch(monkeypatch):
    """Launches a kernel whose tilings are too big, slow and fast; returns those that ran."""
    ran = []

    def run(*, time, **_):
        if not time:
            raise OutOfResources(2, 1, "shared memory")
        ran.append(time)

    def launch(problem=(), **options):
        ran.clear()
        kernel, tilings = SimpleNamespace(fn=run, run=run), [{"time": t} for t in (0, 9, 1)]
        tuning.launch(kernel, torch.zeros(1), problem, lambda *_: tilings, len, (), **options)
        return ran

    monkeypatch.setattr(tuning, "INTERPRETING", False)
    monkeypatch.setattr(tuning, "do_bench", lambda call, **_: call() or ran[-1])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return launch


def test_fastest_that_fits_is_remembered_for_each_problem(launch):
    assert launch() == [9, 1, 1]
    assert launch() == [1]
    assert launch(("another",)) == [9, 1, 1]


def test_deterministic_mode_ignores_timings(launch, request):
    launch()
    request.getfixturevalue("deterministic")
    assert launch() == [9]


def test_nothing_is_timed_while_adding_or_capturing(launch, monkeypatch):
    assert launch(repeatable=False) == [9]
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert launch() == [9]
