import pytest
import torch

from mlff_kernels import native
from mlff_kernels.ops import repeats
from mlff_kernels.ops.subspace_fuse import cpu as fusion_cpu

from .cases import OPERATORS
from .support import BUILDS, TARGETS, triton_tiling


@pytest.fixture(autouse=True)
def private_caches(tmp_path_factory, monkeypatch):
    repeats.KNOWN.clear()
    monkeypatch.setenv("MLFF_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session", autouse=True)
def quicker_interpreter():
    """Triton's interpreter patches its language anew for each call of a device function, which is
    a third of its time. Once in a launch, for each module, has the same effect."""
    if not any(target.interpreted for target in TARGETS):
        yield
        return
    from triton.runtime import interpreter

    patch_language, launch, scopes = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(function):
        if function.__module__ not in scopes:
            scopes[function.__module__] = patch_language(function)
        return scopes[function.__module__]

    def launch_afresh(*args, **kwargs):
        scopes.clear()
        return launch(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter, "_patch_lang", patch_once)
        patch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
        yield


def activate(request, monkeypatch):
    target = request.param
    if {target.backend, target.variant} & getattr(request.module, "NOT_OFFERED", set()):
        pytest.skip(f"this operator does not offer {target}")
    library = set(target.dtypes) if target.variant == "library" else set()
    monkeypatch.setattr(fusion_cpu, "LIBRARY_DTYPES", library)
    if target.variant not in ("", "library"):
        before = native.cpu.instruction_set()
        request.addfinalizer(lambda: native.cpu.use_instruction_set(before))
        native.cpu.use_instruction_set(target.variant)
    if target.backend == "triton":  # test_choosing.py has the trials
        (tiling := triton_tiling(0)).__enter__()
        request.addfinalizer(lambda: tiling.__exit__(None, None, None))
    return target


@pytest.fixture(params=TARGETS, ids=str)
def target(request, monkeypatch):
    """Each back end that this machine has."""
    return activate(request, monkeypatch)


@pytest.fixture(params=BUILDS, ids=str)
def build(request, monkeypatch):
    """The same, with the CPU back end once for each instruction set."""
    return activate(request, monkeypatch)


@pytest.fixture
def threads():
    """A function that sets the number of threads until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=OPERATORS, ids=lambda operator: operator.name)
def operator(request):
    return request.param


@pytest.fixture
def differentiable(operator):
    if not operator.differentiable:
        pytest.skip(f"{operator.name} has no gradient")


@pytest.fixture
def fused(operator, target):
    """Each operator on each of its back ends."""
    if target.backend not in operator.backends:
        pytest.skip(f"{operator.name} has no {target.backend} back end")
    return operator.fused(target.backend)


@pytest.fixture
def inputs(operator, target):
    return operator.inputs(device=target.device)
