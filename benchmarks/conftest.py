"""Races contestants side by side, and ends the run with a table of ratios."""

import json
import random
from pathlib import Path

import pytest
import torch

from . import machine
from .racing import BURST_SECONDS, LONG_BURST_SECONDS, check, median_times, step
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


@pytest.fixture
def dtype(precision):
    """That of the products. A test's `precision` is "float32", "bfloat16", or "autocast": bfloat16
    autocast with float32 inputs, as a model's parameters are."""
    return torch.float32 if precision == "float32" else torch.bfloat16


@pytest.fixture
def keep(request):
    """Adds results to this run's, and writes them out at once, in case the run is cut short."""

    def add(results):
        for section, entries in results.items():
            RESULTS[section] |= entries
        if path := request.config.getoption("--results"):
            old = json.loads(path.read_text()) if path.exists() else {}
            merged = {key: old.get(key, {}) | new for key, new in RESULTS.items()}
            path.write_text(json.dumps(merged, indent=1) + "\n")

    return add


@pytest.fixture
def record(benchmark, keep, request):
    def add(section, device, result):
        setting = machine.setting(device)
        benchmark.extra_info.update(result)
        results = {section: {f"{request.node.name} on {setting}": result | {"setting": setting}}}
        if setting not in RESULTS["machines"]:
            results["machines"] = {setting: machine.describe(device)}
        keep(results)

    return add


@pytest.fixture
def race(benchmark, record, device, precision, dtype):
    def run(suite, case, functions, inputs, backward, operations, ready_calls=()):
        if precision == "autocast":
            functions = {name: torch.autocast(device, dtype)(f) for name, f in functions.items()}
        calls = {name: step(f, inputs, backward) for name, f in functions.items()} | dict(
            ready_calls
        )
        check(calls, dtype)
        size = sum(x.nbytes for x in (*inputs, *calls["fused"]()))
        burst = LONG_BURST_SECONDS if "ONNX Runtime" in calls else BURST_SECONDS
        result = {
            "suite": suite,
            "dtype": "bfloat16 autocast" if precision == "autocast" else precision,
            **case,
            "seconds": median_times(calls, device, burst),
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


@pytest.fixture
def announce(benchmark, capsys):
    def run(title, ours, seconds):
        if not benchmark.extra_info:  # it can time one call only
            benchmark.pedantic(ours)
        benchmark.extra_info[title] = seconds
        (name, time), (peer, peer_time) = seconds.items()
        with capsys.disabled():
            times = f"{name} {time * 1e3:.3f} ms, {peer} {peer_time * 1e3:.3f} ms"
            print(f"\n{title}: {times}; {peer_time / time:.2f}×")

    return run
