"""Races contestants side by side, and ends the run with a table of ratios."""

import json
from pathlib import Path

import pytest
import torch

from . import machine
from .racing import check, median_times
from .report import tables

RESULTS = {"machines": {}, "cases": {}}


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="a JSON file to add this run's results to")
    parser.addoption("--quick", action="store_true", help="only the small cases")
    parser.addoption("--shape-seed", type=int, help="for the freshly drawn shapes; default: random")


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def dtype(request):
    return request.param


@pytest.fixture
def race(benchmark, request, device, dtype):
    def run(suite, case, inputs, calls, operations):
        check(calls, dtype)
        size = sum(x.nbytes for x in (*inputs, *calls["fused"]()))
        result = {
            "suite": suite,
            "device": device,
            "dtype": str(dtype).removeprefix("torch."),
            **case,
            "seconds": median_times(calls, device),
            "ceiling": machine.ceiling(device, dtype, operations, size),
            "extra_bytes": {
                name: machine.extra_memory(call, device) for name, call in calls.items()
            },
        }
        benchmark.extra_info.update(result)
        benchmark.pedantic(machine.seconds, (calls["fused"], device), rounds=3, warmup_rounds=1)
        RESULTS["cases"][request.node.name] = result
        if device not in RESULTS["machines"]:
            RESULTS["machines"][device] = machine.describe(device)
        if path := request.config.getoption("--results"):  # now, in case the run is cut short
            old = json.loads(path.read_text()) if path.exists() else {}
            merged = {key: old.get(key, {}) | new for key, new in RESULTS.items()}
            path.write_text(json.dumps(merged, indent=1) + "\n")

    return run


def pytest_terminal_summary(terminalreporter):
    for title, table in tables(RESULTS).items():
        terminalreporter.section(title)
        terminalreporter.line(table)
