"""One script, alone and as two gloo processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np

from tests.classifiers.taggers import TAGGERS


def test_two_processes_train_one_model(sample, tmp_path):
    X, y = (values[:2001] for values in sample)
    for label in (0, 1):
        table = ak.Array({"constituents": X.constituents, "label": y})[y == label]
        ak.to_parquet(table, tmp_path / f"{label}.parquet", row_group_size=64)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    for launcher in ([], [*torchrun, f"--master-port={port}"]):
        command = [sys.executable, *launcher, "-m", "tests.distributed.script", tmp_path]
        subprocess.run(
            command, check=True, timeout=400, env=environment, cwd=Path(__file__).parents[2]
        )
    alone, first, second = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("alone", 0, 1)
    )

    for name in (*TAGGERS, "memory", "files", "shards", "resumed"):
        assert first[name]["weights"] == second[name]["weights"], name
        assert first[name]["losses"] == second[name]["losses"], name
    # Without batch norm, dropout and augmentation, sharing a batch changes only the rounding.
    for what in ("weights", "losses"):
        np.testing.assert_allclose(first["exact"][what], alone["exact"][what], atol=1e-5)
    for name in ("memory", "files"):
        assert alone[name]["accuracy"] > 0.8
        assert abs(first[name]["accuracy"] - alone[name]["accuracy"]) < 0.02
    assert sorted(first["shards"]["seen"] + second["shards"]["seen"]) == list(range(1, 2002))
    assert first["resumed"]["weights"] == first["unbroken"]["weights"]
    assert (first["resumed"]["writes"], second["resumed"]["writes"]) == (3, 0)
    assert "different jets" in second["error"]
    assert "error" not in alone
