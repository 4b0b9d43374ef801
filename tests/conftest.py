import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import settings

from benchmarks.samples import top_jets
from skjet.datasets import _registry
from tests.helpers import serving

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def seeded():
    """Some random weights amplify rounding, and no test may depend on those before it."""
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def sample():
    return top_jets()


@pytest.fixture(scope="session")
def X(sample):
    return sample[0][:96]


@pytest.fixture(scope="session")
def y(sample):
    return sample[1][:96]


@pytest.fixture(
    scope="session", params=["cpu", pytest.param("cuda", marks=[needs_cuda, pytest.mark.cuda])]
)
def device(request):
    return request.param


@pytest.fixture(scope="session")
def mirror(tmp_path_factory, X, y):
    from tests.datasets.mirror import build_mirror  # the CUDA tests need no readers of files

    folder = tmp_path_factory.mktemp("mirror")
    return folder, build_mirror(folder, X, y)


@pytest.fixture
def zenodo(mirror, tmp_path, monkeypatch):
    """The folder that the fetchers download from, on localhost."""
    folder = shutil.copytree(mirror[0], tmp_path / "zenodo")
    for name, value in mirror[1].items():
        monkeypatch.setattr(_registry, name, value)
    with serving(folder) as url:
        monkeypatch.setenv("SKJET_ZENODO_URL", url)
        monkeypatch.setenv("SKJET_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
