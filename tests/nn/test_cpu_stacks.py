"""The CPU's fused stacks and neighbour search, at sizes that take several tiles and threads."""

import copy

import pytest
import torch

from skjet.nn import EdgeConv, Packing, ops
from skjet.nn.ops.cpu import launch, tiled
from tests.helpers import randomize


@pytest.fixture(params=[1, 2], autouse=True)
def threads(request, monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    monkeypatch.setattr(launch, "_VALUES_PER_THREAD", 1)
    monkeypatch.setattr(tiled, "_MIN_VALUES", 0)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def step(block, x, neighbors, edges):
    x = x.clone().requires_grad_()
    output = block(x, neighbors, edges)
    (output * torch.arange(output.numel()).sin().view_as(output)).sum().backward()
    with torch.no_grad():
        again = block(x, neighbors, edges)
    return [output, again, x.grad, *(w.grad for w in block.parameters()), *block.buffers()]


@pytest.mark.parametrize("fixed", [(), (0, 1, 2), (1,)])
@pytest.mark.parametrize(
    ("widths", "k"), [([48, 48, 48], 8), ([5, 131, 33], 7), ([17, 9, 70], 101)]
)
@pytest.mark.parametrize("half", [False, True])
def test_edge_conv_equals_plain_float64(widths, k, fixed, half):
    block, x, edges = randomize(EdgeConv(6, widths, 3)), torch.randn(75, 6), torch.randn(75, k, 3)
    for i in fixed:
        block.norms[i].eval()
    neighbors = torch.randint(76, (75, k))  # every thread's edges reach the others' particles
    expected = step(copy.deepcopy(block).double(), x.double(), neighbors, edges.double())
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        found = step(block, x, neighbors, edges)
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        # Rounding flips a few ReLUs, and each changes a whole term of a gradient.
        tolerance = (1e-5, 0.02)[half] if i < 2 else (2e-3, 0.25)[half]
        assert (a - b).double().norm() <= tolerance * (b.double().norm() + 0.1), i


@pytest.mark.parametrize(("dimensions", "k"), [(1, 1), (2, 16), (37, 7), (3, 64)])
def test_neighbors_in_float32_equal_those_in_float64_with_ties_in_order(dimensions, k):
    packing = Packing.from_counts(torch.tensor([0, 1, 2, 15, 16, 17, 0, 131, 5]))
    points = torch.randint(4, (packing.n_particles, dimensions)) + 10_000
    found = ops.nearest_neighbors(points.float(), packing, k)
    assert torch.equal(found, ops.nearest_neighbors(points.double(), packing, k))


@pytest.mark.parametrize("row", [-1, 10])
def test_a_neighbor_that_is_no_particle_is_refused(row):
    with pytest.raises(IndexError):
        EdgeConv(2, [4])(torch.randn(9, 2), torch.full((9, 3), row))


def test_a_weight_changed_before_the_backward_pass_is_refused():
    block = EdgeConv(2, [4, 4])
    output = block(torch.randn(9, 2), torch.randint(9, (9, 3)))
    block.linears[1].weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        output.sum().backward()
