"""The kernels in the processes that users run them in: without a cache, and among threads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import skjet

ROOT = Path(__file__).parents[2]

DROPOUT = """
import torch
from skjet.nn import ops
from skjet.nn.ops.cpu import kernels
share = (ops.dropout(torch.ones(1000, 32), 0.2) == 0).float().mean()
print(kernels.__file__, bool(kernels.drop.signatures), f"{share:.1f}", sep="|")
"""

THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from skjet.nn.ops.cpu import pool
from tests.nn.backbones import RandomJets, make_backbone

batch = RandomJets(pf=[30] * 8, sv=[3] * 8).packed()
networks = [make_backbone("part").train(i < 2) for i in range(4)]

def step(network):
    with torch.set_grad_enabled(network.training):
        jets = network(batch).jet
    if not network.training:
        pool.clear()  # as the end of another fit does
        return jets
    gradients = torch.autograd.grad(jets.sin().sum(), list(network.parameters()))
    return torch.cat([x.flatten() for x in gradients])

def repeat(network, times=15):
    torch.set_num_threads(2)
    return [step(network) for _ in range(times)]

alone = [repeat(network, 1)[0] for network in networks]
with ThreadPoolExecutor(4) as threads:
    together = list(threads.map(repeat, networks))
print(numba.threading_layer(), all(x.equal(a) for a, xs in zip(alone, together) for x in xs))
"""


def run(program, folder, **variables):
    inherited = {n: x for n, x in os.environ.items() if not n.startswith(("NUMBA_", "XDG_"))}
    environment = inherited | {"PYTHONPATH": str(folder)} | variables
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "skjet"
    shutil.copytree(Path(skjet.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    # Files in the place of folders, since permissions would not stop root.
    home, cpu = tmp_path / "home", package / "nn" / "ops" / "cpu"
    home.touch()
    (cpu / "__pycache__").touch()
    assert run(DROPOUT, tmp_path, HOME=str(home)) == f"{cpu / 'kernels.py'}|True|0.2"


def test_threads_train_and_predict_at_once_with_the_results_that_they_get_alone():
    found = run(THREADS, ROOT, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2")
    assert found == "workqueue True"
