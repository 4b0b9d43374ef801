"""What ``python -m benchmarks.kernels`` counts and compiles."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.kernels import host, steps
from benchmarks.kernels.counting import count
from skjet.nn import Packing, ops


def test_launches_and_bytes_are_those_worked_out_by_hand():
    x, packing = (
        torch.empty(10, 4, device="meta"),
        Packing.from_counts(torch.tensor([7, 3]), "meta"),
    )
    assert packing.starts.is_meta  # made now, so that it is not counted
    tally = count(lambda: ops.segment_sum(x[:, :1].expand(10, 4) + x.T.T, packing), False)
    assert tally.launches == [("add", 40 + 160 + 160), ("segments.reduce", 160 + 16 + 16 + 32)]
    assert count(lambda: packing.pad(x), False).padded_slots == 4


@pytest.mark.parametrize("name", steps.NETWORKS)
def test_a_default_network_neither_pads_nor_adds_atomically(name):
    logits = steps.own_step(name, steps.jets(8), "meta")[1]
    tally = count(lambda: steps.learn(logits), name != "L-GATr-slim")
    assert tally.kernels
    assert not tally.padded_slots
    assert not [op for op, _ in tally.launches if op.startswith(("index_add", "scatter_"))]


def test_kernels_compile_for_a_gpu_that_is_not_there_and_a_spill_fails():
    pytest.importorskip("triton")
    code = """
import benchmarks.kernels.__main__ as kernels

found = [v for v in kernels.variants(["ParT"], 90) if v.kernel == "attention.attend"][:1]
kernels.variants = lambda *_: found
assert not kernels.print_resources([], [80, 90], False)
found[0] = found[0]._replace(constants=(*found[0].constants, ("maxnreg", 32)))
assert "spilled" in kernels.print_resources([], [90], False)[0]
"""
    environment = {name: x for name, x in os.environ.items() if name != "TRITON_INTERPRET"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, check=True)


def test_the_hosts_time_is_that_of_steps_that_are_replayed():
    ms, _, share = host.replayed_step("L-GATr-slim", 128, steps_in_epoch=12)
    assert ms > 0
    assert 0.5 < share < 1
