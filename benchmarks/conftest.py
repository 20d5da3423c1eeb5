"""Races contestants side by side, and ends the run with a table of ratios."""

import json
import random
from pathlib import Path

import pytest
import torch

from . import machine
from .racing import check, median_times
from .report import tables

RESULTS = {"machines": {}, "cases": {}, "commands": {}}


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="a JSON file to add this run's results to")
    parser.addoption("--quick", action="store_true", help="only the small cases")
    parser.addoption(
        "--shape-seed",
        type=int,
        default=random.getrandbits(32),
        help="for the freshly drawn shapes; default: random",
    )


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def dtype(request):
    return request.param


@pytest.fixture
def record(benchmark, request):
    """Keeps a result, and writes it out at once, in case the run is cut short."""

    def keep(section, device, result):
        setting = machine.setting(device)
        benchmark.extra_info.update(result)
        RESULTS[section][f"{request.node.name} on {setting}"] = result | {"setting": setting}
        if setting not in RESULTS["machines"]:
            RESULTS["machines"][setting] = machine.describe(device)
        if path := request.config.getoption("--results"):
            old = json.loads(path.read_text()) if path.exists() else {}
            merged = {key: old.get(key, {}) | new for key, new in RESULTS.items()}
            path.write_text(json.dumps(merged, indent=1) + "\n")

    return keep


@pytest.fixture
def race(benchmark, record, device, dtype):
    def run(suite, case, inputs, calls, operations):
        check(calls, dtype)
        size = sum(x.nbytes for x in (*inputs, *calls["fused"]()))
        result = {
            "suite": suite,
            "dtype": str(dtype).removeprefix("torch."),
            **case,
            "seconds": median_times(calls, device),
            "ceiling": machine.ceiling(device, dtype, operations, size),
            "extra_bytes": {
                name: machine.extra_memory(call, device) for name, call in calls.items()
            },
        }
        benchmark.pedantic(machine.seconds, (calls["fused"], device), rounds=3, warmup_rounds=1)
        record("cases", device, result)

    return run


def pytest_terminal_summary(terminalreporter):
    for title, table in tables(RESULTS).items():
        terminalreporter.section(title)
        terminalreporter.line(table)
