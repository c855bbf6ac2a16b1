import os
from pathlib import Path

import pytest
import torch

# The suite runs one process per core, and the tensors are small.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
torch.set_num_threads(1)

REAL_DATA = os.environ.get("DETCOURSE_DATA")


def pytest_runtest_setup():
    """Give each test and its fixtures the same random numbers, whatever ran before it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def no_data_sets(tmp_path_factory):
    """No test downloads a data set or finds one by its name. It asks for `real_data` instead."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DETCOURSE_OFFLINE", "1")
        patch.setenv("DETCOURSE_DATA", str(tmp_path_factory.mktemp("no-data")))
        patch.setenv("DETCOURSE_FEATURES", str(tmp_path_factory.mktemp("features")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("set DETCOURSE_DATA to the folder of real data sets")
    return Path(REAL_DATA)


@pytest.fixture
def fake_cuda():
    """Fake CUDA tensors need no GPU, but they do need CUDA's build of torch."""
    if not torch.backends.cuda.is_built():
        pytest.skip("this torch was built without CUDA, so it cannot fake a CUDA tensor")
