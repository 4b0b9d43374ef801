"""Slurm and MPI, as the variables that they set."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from skjet._training.device import resolve_device
from skjet._training.launchers import find_launch
from tests.classifiers.taggers import make_tagger
from tests.helpers import weights_of

BATCH_SCRIPT = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "3"}


@pytest.fixture
def launched(monkeypatch):
    def set_variables(variables):
        for name in ("MASTER_ADDR", "MASTER_PORT"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (BATCH_SCRIPT, None),
        (BATCH_SCRIPT | {"WORLD_SIZE": "4"}, None),
        (BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (SRUN, (3, 4)),
        (SRUN | {"WORLD_SIZE": "4"}, (3, 4)),
        (SRUN | {"WORLD_SIZE": "1"}, None),
        (SRUN | {"RANK": "13", "WORLD_SIZE": "16", "LOCAL_RANK": "1"}, (13, 16)),
        (SRUN | {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8"}, (5, 8)),
    ],
)
def test_the_innermost_launcher_counts(variables, expected, launched):
    launched(variables)
    assert find_launch() == expected


@pytest.mark.parametrize(
    ("variables", "n_gpus", "expected"),
    [
        (SRUN, 1, 0),
        (SRUN, 4, 3),
        (SRUN | {"LOCAL_RANK": "2"}, 1, 0),
        (SRUN | {"LOCAL_RANK": "2"}, 4, 2),
    ],
)
def test_each_task_takes_a_gpu_that_it_can_see(variables, n_gpus, expected, launched, monkeypatch):
    launched(variables)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    assert resolve_device("auto") == resolve_device("cuda") == torch.device("cuda", expected)


def test_tasks_without_an_address_predict_but_train_only_if_told_to_alone(launched, X, y):
    tagger = make_tagger("pfn").fit(X, y)
    expected = tagger.predict_proba(X)
    launched(SRUN)
    np.testing.assert_array_equal(tagger.predict_proba(X), expected)
    with pytest.raises(RuntimeError, match=r"4 tasks.*MASTER_ADDR.*WORLD_SIZE=1"):
        tagger.fit(X, y)
    launched({"WORLD_SIZE": "1"})
    np.testing.assert_array_equal(tagger.fit(X, y).predict_proba(X), expected)


SCRIPT = """
import sys, numpy as np
from skjet.datasets import load_top_sample
from tests.classifiers.taggers import make_tagger
from tests.helpers import weights_of

X, y = (values[:96] for values in load_top_sample(return_X_y=True))
tagger = make_tagger("pfn", optimizer="sgd", augment=None, random_state=int(sys.argv[2])).fit(X, y)
np.save(sys.argv[1], weights_of(tagger[-1]))
"""


def test_sruns_tasks_train_the_first_ones_model_together(X, y, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared = os.environ | address | {"SLURM_STEP_NUM_TASKS": "2", "OMP_NUM_THREADS": "1"}
    shared["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    tasks = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, tmp_path / rank, rank],
            env=shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
            cwd=Path(__file__).parents[2],
        )
        for rank in "01"
    ]
    try:
        assert [task.wait(200) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    alone = weights_of(make_tagger("pfn", optimizer="sgd", augment=None).fit(X, y)[-1])
    for rank in "01":
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), alone, atol=1e-5)
