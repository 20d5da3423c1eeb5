import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

# Both are read once, when their libraries start.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking an interpreted kernel's case takes minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not os.environ.get("MLFF_THOROUGH"):
        pytest.skip("MLFF_THOROUGH is not set")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets; see docs/development.md."""
    if not os.environ.get("MLFF_DATA"):
        pytest.skip("MLFF_DATA is not set")
    return Path(os.environ["MLFF_DATA"])


@pytest.fixture(scope="session")
def dlib_file():
    """The package cannot be imported without pkg_resources, so only its file is used."""
    found = find_spec("face_recognition_models") or pytest.skip("needs face-recognition-models")
    return Path(found.origin).parent / "models/dlib_face_recognition_resnet_model_v1.dat"
