import os

import pytest
import torch
from hypothesis import settings

from skjet.datasets import load_top_sample

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="session")
def sample():
    return load_top_sample(return_X_y=True)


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
