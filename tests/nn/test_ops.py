"""Every implementation of every operation equals its reference, in outputs and all gradients."""

from functools import partial
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from skjet.nn import BatchNorm, Packing, ops
from skjet.nn.layers import RMSNorm
from skjet.nn.neighborhoods import by_distance, nearest
from skjet.nn.ops import large_jets
from skjet.nn.ops.cpu import attention, dense, matmul, tiled
from skjet.nn.ops.gpu import pairs as gpu_pairs
from skjet.nn.ops.gpu import stack_passes
from skjet.nn.ops.gpu.launch import has_tensor_cores
from skjet.nn.ops.reference import bells, lorentz, scales
from skjet.nn.ops.registry import IMPLEMENTATIONS
from skjet.nn.padded import PaddedPacking
from skjet.physics import P4
from skjet.physics.pairs import NOISY_SELF_PAIRS, PAIR_FEATURES, PAIR_SETS
from tests.helpers import randomize
from tests.nn.kernels import using_kernels

COUNTS = {"mixed": [0, 1, 2, 0, 7, 33, 40, 1], "one particle": [1], "no particles": [0, 0]}


class Jets:
    """The same random arguments in either dtype, packed or with junk in slots between them."""

    def __init__(self, counts, dtype, padded=False, device="cpu"):
        counts, self.like, self.leaves, self.buffers = torch.tensor(counts), (device, dtype), [], []
        self.packing = Packing.from_counts(counts, device)
        self.present = torch.ones(int(counts.sum()), dtype=torch.bool, device=device)
        if padded:
            slots = int(counts.max()) + 3
            mask = torch.stack([torch.randperm(slots) < n for n in counts])
            self.packing, self.present = PaddedPacking.of(mask), mask.flatten()
        torch.manual_seed(0)

    def tensor(self, *shape):
        self.leaves.append(torch.randn(shape).to(*self.like).requires_grad_())
        return self.leaves[-1]

    def particles(self, *shape):
        x = self.tensor(int(self.present.sum()), *shape)
        junk = x.new_full((len(self.present), *shape), 3.0)
        return junk.index_copy(0, self.present.nonzero()[:, 0], x)

    def pair_function(self, channels):
        a, b = self.particles(channels), self.particles(channels)
        return lambda first, second: a[first] * b[second]

    def module(self, module):
        module = randomize(module).to(*self.like)
        self.leaves += module.parameters()
        self.buffers += module.buffers()
        return module

    def stack(self, widths, activations, training):
        linears = [self.module(nn.Linear(*size)) for size in pairwise(widths)]
        norms = [self.module(BatchNorm(width)).train(training) for width in widths]
        return ops.Stack(linears, norms, activations)


def linear(jets, activation):
    result = ops.linear(jets.particles(9), jets.tensor(20, 9), jets.tensor(20), activation)
    return result[jets.present]


def dropout(jets):
    """Masks differ between implementations, so what was dropped is put back."""
    x = jets.particles(16)
    dropped = ops.dropout(x, 0.25)
    return (0.75 * dropped + x * (dropped == 0))[jets.present]


def feed_forward(jets, width):
    layers = map(jets.module, [nn.Linear(16, width), nn.LayerNorm(width), nn.Linear(width, 16)])
    return ops.feed_forward(jets.particles(16), *layers)[jets.present]


def gated_feed_forward(jets, bias):
    layers = [nn.Linear(16, 40, bias), nn.Linear(16, 40, bias), nn.Identity()]
    layers = map(jets.module, [*layers, nn.Linear(40, 16, bias)])
    return ops.gated_feed_forward(20 * jets.particles(16), *layers)[jets.present]


def rms_norm(jets, width):
    return ops.rms_norm(jets.particles(width), jets.tensor(width))[jets.present]


def row_norm(jets, bias):
    norm = jets.module(nn.LayerNorm(21, bias=bias))
    return ops.row_norm(jets.particles(21) + 30, norm)[jets.present]


def add_branch(jets, norm, scaled):
    norm, scale = norm and jets.module(norm(37)), jets.tensor(37) if scaled else None
    return ops.add_branch(jets.particles(37), jets.particles(37), norm, 0.0, scale)[jets.present]


def segments(jets, name):
    result = getattr(ops, name)(jets.particles(2, 3), jets.packing)
    return result[jets.present] if name == "segment_softmax" else result


def segment_spread(jets):
    return ops.segment_spread(jets.tensor(jets.packing.n_jets, 2, 3), jets.packing)[jets.present]


def segment_outer(jets):
    return ops.segment_outer(jets.particles(3), jets.particles(5), jets.packing)


def tree_messages(jets, training):
    """On the same jets with a root more in each."""
    counts, (device, dtype) = (jets.packing.counts + 1).tolist(), jets.like
    trees = Jets(counts, dtype, isinstance(jets.packing, PaddedPacking), device)
    trees.leaves, trees.buffers = jets.leaves, jets.buffers
    edges = ops.tree_edges((trees.packing.positions - 1) // 2, trees.packing)
    stack = trees.stack([16, 32], ["relu", "relu"], training)
    return ops.tree_messages(trees.particles(3), edges, trees.tensor(16, 6), stack)[trees.present]


def sum_into_cells(jets):
    cells = jets.particles().detach().floor().long() + 1
    return ops.sum_into_cells(jets.particles(3), cells, jets.packing, 5)


def map_jets(jets):
    def function(x, packing, pairs):
        mixed = ops.attention(x, packing, ops.PairBias(pairs, packing))
        return ops.segment_sum(mixed, packing), mixed

    pairs = jets.pair_function(2)(*jets.packing.pairs)
    per_jet, rows = ops.map_jets(function, jets.particles(3, 2, 4), jets.packing, pairs)
    return torch.cat([per_jet, rows[jets.present]])


def nearest_neighbors(jets):
    neighbors = ops.nearest_neighbors(jets.particles(3), jets.packing, 5)
    return F.pad(jets.particles(), (0, 1))[neighbors].sort().values[jets.present]


def sum_edges(jets):
    return ops.sum_edges(jets.pair_function(4)(*jets.packing.edges), jets.packing)[jets.present]


def edge_ends(jets):
    ends = ops.edge_ends(jets.particles(3), jets.particles(2), jets.packing)
    return torch.cat(ends, dim=1)[real_edges(jets)]


def momenta(jets):
    """Collinear massless particles, as in a jet, around φ = π. Momenta are seldom learned."""
    p = (jets.particles(3).detach().float() / 32 - torch.eye(3)[0].to(jets.like[0])) * 256
    p = (p * 64).round() / 64
    p4 = torch.cat([p, p.double().norm(dim=1, keepdim=True).float()], dim=1).to(*jets.like)
    return dict(zip(P4, p4.unbind(1), strict=True))


def neighbor_features(jets, formulas):
    neighbors = ops.nearest_neighbors(jets.particles(2), jets.packing, 4)
    result = ops.neighbor_features(formulas, momenta(jets), neighbors) * jets.tensor(1)
    return result.sum(1)[jets.present]


def real_edges(jets):
    i, j = jets.packing.edges
    return jets.present[i] & jets.present[j] & (i != j)


def joined(jets, of_particles, of_edges):
    parts = [x[jets.present] for x in of_particles]
    parts += [x[real_edges(jets)] for x in of_edges if x is not None]
    return torch.cat([x.flatten() for x in parts])


def all_pairs_messages(jets, widths, activation, complete):
    linears = [jets.module(nn.Linear(*size)) for size in pairwise(widths)]
    layers, edges = ops.MessageLayers(linears, activation), None
    if complete:
        sizes = (widths[-1], 1), (widths[-1], 21), (21, 1)
        layers.gate, *layers.readout = (jets.module(nn.Linear(*size)) for size in sizes)
        edges = jets.pair_function(2)(*jets.packing.edges), jets.tensor(2, widths[0])
    own, other = jets.particles(widths[0]), jets.particles(widths[0])
    received, readout = ops.all_pairs_messages(own, other, jets.packing, layers, edges)
    return joined(jets, [received], [readout])


def edge_invariants(jets, euclidean):
    x = jets.particles(4)
    return ops.edge_invariants(x.double(), jets.packing, x.dtype, euclidean)[real_edges(jets)]


def sum_differences(jets):
    weights = jets.pair_function(1)(*jets.packing.edges)
    return ops.sum_differences(jets.particles(4).double(), weights, jets.packing)[jets.present]


def mix_edges(jets, before, after, last, slope):
    x, weights = jets.pair_function(before)(*jets.packing.edges), jets.tensor(2, after, before)
    layer = (jets.tensor(last, after), jets.tensor(last)) if last else None
    ends = jets.particles(after), jets.particles(after)
    values, *sums = ops.mix_edges(x, weights, *ends, jets.packing, slope, layer)
    return joined(jets, sums, [values])


def pair_features(jets, formulas):
    first, second = jets.packing.pairs
    result = ops.pair_features(formulas, momenta(jets), first, second) * jets.tensor(1)
    return result[jets.present[first] & jets.present[second]]


def pair_matrices(jets):
    matrices = ops.pair_matrices(jets.pair_function(2)(*jets.packing.pairs), jets.packing, -9.0)
    groups = zip(matrices, jets.packing.masks, strict=True)
    return torch.cat([matrix[mask[:, :, None] & mask[:, None]] for matrix, mask in groups])


def bias_of(jets, heads):
    return ops.PairBias(jets.pair_function(heads)(*jets.packing.pairs), jets.packing)


def plain_attention(jets, heads, channels, biased=False):
    qkv, bias = jets.particles(3, heads, channels), bias_of(jets, heads) if biased else None
    return ops.attention(qkv, jets.packing, bias)[jets.present]


def self_attention(jets, width, heads, biased):
    layers = map(jets.module, [nn.Linear(width, n * width, biased) for n in (3, 1)])
    bias = bias_of(jets, heads) if biased else None
    x = jets.particles(width)
    return ops.self_attention(x, jets.packing, *layers, heads, bias)[jets.present]


def class_attention(jets):
    n = jets.packing.n_jets
    arguments = jets.tensor(n, 3, 9), jets.tensor(n, 9), jets.particles(9)
    return ops.class_attention(*arguments, jets.packing)


def twice_normalized_attention(jets):
    q, k, v = (jets.particles(channels) for channels in (3, 3, 5))
    return ops.twice_normalized_attention(q, k, v, jets.packing)[jets.present]


def sorted_graph(jets, k):
    points = jets.particles(2)
    return by_distance(nearest(points, jets.packing, k), points)


def edge_layer(jets, width, n_features, training):
    rows = sorted_graph(jets, 4).rows
    own, other = jets.particles(width), jets.particles(width)
    features = None
    if n_features:
        features = jets.particles(4, n_features).flatten(0, 1), jets.tensor(width, n_features)
    norm = jets.module(BatchNorm(width)).train(training)
    hidden = scales.edge_layer(own, other, rows, norm, features)
    return hidden.unflatten(0, rows.shape)[jets.present]


def pool_scales(jets, width, heads, training):
    present = sorted_graph(jets, 6).present
    each = [
        scales.Scale(size, jets.module(BatchNorm(width)).train(training), jets.tensor(heads, width))
        for size in (3, 6, 2)
    ]
    messages = jets.particles(6, width)
    return scales.pool_scales(messages, present, torch.sigmoid, each)[jets.present]


def bell_sums(jets):
    filters = jets.tensor(3).exp(), jets.tensor(2, 3), jets.tensor(2)
    sums = bells.bell_sums(jets.particles(2, 5), jets.particles(4), jets.packing, *filters)
    return sums[jets.present]


def lorentz_heads(jets):
    return lorentz.lorentz_heads(jets.particles(4, 18), jets.particles(30), 2)[jets.present]


def lorentz_norm(jets):
    arguments = jets.particles(4, 18), jets.particles(21), jets.tensor(18), jets.tensor(21)
    v, s = lorentz.lorentz_norm(*arguments)
    return torch.cat([v.flatten(1), s], dim=1)[jets.present]


def lorentz_join_heads(jets):
    v, s = lorentz.lorentz_join_heads(jets.particles(2, 31), 3)
    return torch.cat([v.flatten(1), s], dim=1)[jets.present]


def lorentz_gate(jets):
    v, s = lorentz.lorentz_gate(jets.particles(4, 15), jets.particles(14))
    return torch.cat([v.flatten(1), s], dim=1)[jets.present]


def apply_stack(jets, activations, training):
    stack = jets.stack([4, 32, 12], activations, training)
    return ops.apply_stack(jets.particles(4), stack)[jets.present]


def edge_messages(jets, widths, training, n_own=0):
    neighbors = ops.nearest_neighbors(jets.particles(2), jets.packing, 4)
    stack = jets.stack(widths, ["relu"] * len(widths), training)
    weight = jets.tensor(widths[0], 18 + n_own)
    ends = F.pad(jets.particles(n_own).detach(), (0, 0, 0, 1))
    edges = ends[neighbors] * ends[:-1, None] if n_own else None
    return ops.edge_messages(jets.particles(9), neighbors, weight, stack, edges)[jets.present]


def embed_pairs(jets, training):
    stack = jets.stack([4, 32, 32, 2], ["none", "gelu", "gelu", "none"], training)
    first, second = jets.packing.pairs
    result = ops.embed_pairs(jets.pair_function(4), jets.packing, stack)
    return result[jets.present[first] & jets.present[second]]


def variants(case, *arguments):
    return [partial(case, **options) for options in arguments]


def in_both_modes(case, *arguments):
    return variants(case, *(a | {"training": mode} for a in arguments for mode in (True, False)))


CASES = {
    "linear": variants(linear, *({"activation": name} for name in ("none", "relu", "gelu"))),
    "dropout": variants(dropout, {}),
    "feed_forward": variants(feed_forward, {"width": 64}, {"width": 37}),
    "gated_feed_forward": variants(gated_feed_forward, {"bias": True}, {"bias": False}),
    "row_norm": variants(row_norm, {"bias": True}, {"bias": False}),
    "add_branch": variants(
        add_branch,
        {"norm": nn.LayerNorm, "scaled": False},
        {"norm": None, "scaled": True},
        {"norm": RMSNorm, "scaled": True},
    ),
    "rms_norm": variants(rms_norm, {"width": 16}, {"width": 40}),
    **{
        f"segment_{name}": variants(segments, {"name": f"segment_{name}"})
        for name in ("sum", "mean", "max", "softmax")
    },
    "segment_spread": variants(segment_spread, {}),
    "segment_outer": variants(segment_outer, {}),
    "tree_edges": variants(tree_messages, {"training": False}),
    "tree_messages": variants(tree_messages, {"training": True}, {"training": False}),
    "sum_into_cells": variants(sum_into_cells, {}),
    "map_jets": variants(map_jets, {}),
    "nearest_neighbors": variants(nearest_neighbors, {}),
    "sum_edges": variants(sum_edges, {}),
    "edge_ends": variants(edge_ends, {}),
    "all_pairs_messages": variants(
        all_pairs_messages,
        {"widths": [72, 40], "activation": "relu", "complete": True},
        {"widths": [7, 16], "activation": "silu", "complete": True},
        {"widths": [128, 19, 5], "activation": "relu", "complete": False},
    ),
    "edge_invariants": variants(edge_invariants, {"euclidean": False}, {"euclidean": True}),
    "sum_differences": variants(sum_differences, {}),
    "mix_edges": variants(
        mix_edges,
        {"before": 10, "after": 37, "last": 35, "slope": 1.0},
        {"before": 35, "after": 16, "last": 3, "slope": 0.01},
        {"before": 16, "after": 21, "last": None, "slope": 0.01},
    ),
    "pair_features": variants(
        pair_features,
        {"formulas": dict.fromkeys(PAIR_FEATURES)},
        {"formulas": NOISY_SELF_PAIRS},
        {"formulas": dict.fromkeys(PAIR_SETS["pp"])},
    ),
    "neighbor_features": variants(
        neighbor_features,
        {"formulas": dict.fromkeys(PAIR_FEATURES)},
        {"formulas": dict.fromkeys(PAIR_SETS["pp"][::-1])},
    ),
    "pair_matrices": variants(pair_matrices, {}),
    "attention": variants(
        plain_attention,
        {"heads": 2, "channels": 5, "biased": True},
        {"heads": 1, "channels": 19},
    ),
    "self_attention": variants(
        self_attention,
        {"width": 16, "heads": 2, "biased": False},
        {"width": 18, "heads": 3, "biased": True},
    ),
    "class_attention": variants(class_attention, {}),
    "twice_normalized_attention": variants(twice_normalized_attention, {}),
    "edge_layer": in_both_modes(
        edge_layer, {"width": 16, "n_features": 8}, {"width": 16, "n_features": 0}
    ),
    "pool_scales": in_both_modes(pool_scales, {"width": 16, "heads": 8}),
    "bell_sums": variants(bell_sums, {}),
    "lorentz_heads": variants(lorentz_heads, {}),
    "lorentz_norm": variants(lorentz_norm, {}),
    "lorentz_join_heads": variants(lorentz_join_heads, {}),
    "lorentz_gate": variants(lorentz_gate, {}),
    "apply_stack": in_both_modes(
        apply_stack,
        {"activations": ["none", "gelu", "gelu"]},
        {"activations": ["gelu", "relu", "none"]},
    ),
    "edge_messages": in_both_modes(
        edge_messages, {"widths": [23]}, {"widths": [16, 71, 40]}, {"widths": [8, 8], "n_own": 3}
    ),
    "embed_pairs": in_both_modes(embed_pairs, {}),
}
# An operation without a back end of its own for exports must be right on their packing too.
ROUTES = [
    (name, end)
    for name, ends in IMPLEMENTATIONS.items()
    for end in sorted({*ends, "export"} - {"triton"})
]
# The last two are written in operations that have kernels.
KERNELS = [name for name, ends in IMPLEMENTATIONS.items() if "triton" in ends]
KERNELS += ["segment_mean", "segment_softmax"]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiled, "_TILE_ROWS", 42)
    monkeypatch.setattr(tiled, "_MIN_VALUES", 0)
    monkeypatch.setattr(dense, "_MIN_VALUES", 0)
    monkeypatch.setattr(matmul, "_MIN_PRODUCTS", 0)
    monkeypatch.setattr(attention, "_PARTICLES_PER_PIECE", 30)
    monkeypatch.setattr(large_jets, "_CPU_TILE_PAIRS", 500)
    monkeypatch.setattr(large_jets, "_ACCELERATOR_TILE_PAIRS", 500)


def results(case, jets, learning):
    """The output, the gradients of all leaves if ``learning``, and running statistics."""
    with torch.set_grad_enabled(learning):
        output = case(jets)
    if not learning:
        return [output, *jets.buffers]
    weights = torch.arange(output.numel()).sin().view_as(output).to(output)
    gradients = torch.autograd.grad(output, jets.leaves, weights, materialize_grads=True)
    return [output, *gradients, *jets.buffers]


def by_reference(case, counts, learning):
    with pytest.MonkeyPatch.context() as patch:
        for implementations in IMPLEMENTATIONS.values():
            for back_end in list(implementations):
                patch.setitem(implementations, back_end, lambda *_, **__: None)
        return results(case, Jets(counts, torch.float64), learning)


def assert_close(found, expected, what):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert a.shape == b.shape, what
        assert (a.cpu() - b).double().norm() <= 2e-4 * (b.double().norm() + 1), (i, what)


@pytest.mark.parametrize(("name", "back_end"), ROUTES)
def test_each_implementation_equals_the_reference(name, back_end, monkeypatch):
    taken = []
    if implementation := IMPLEMENTATIONS[name].get(back_end):

        def watched(*args, **kwargs):
            taken.append(implementation(*args, **kwargs))
            return taken[-1]

        monkeypatch.setitem(IMPLEMENTATIONS[name], back_end, watched)
    padded = back_end == "export"
    for case in CASES[name]:
        if padded and case.keywords.get("training"):
            continue  # an export has fixed statistics
        taken.clear()
        for label, counts in COUNTS.items():
            for learning in (True, False):
                found = results(case, Jets(counts, torch.float32, padded), learning)
                assert_close(found, by_reference(case, counts, learning), (case, label, learning))
        declined = back_end == "cpu" and "cos_angle" in case.keywords.get("formulas", ())
        assert not implementation or declined or any(x is not None for x in taken), case


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_equals_the_reference(name, kernel_device, monkeypatch):
    needs_ampere = name in ("apply_stack", "edge_messages", "class_attention")
    if needs_ampere and not has_tensor_cores(torch.device(kernel_device)):
        pytest.skip("older GPUs take the reference")
    # The interpreter's time goes by tiles. Whole networks are tested with the real ones.
    if kernel_device == "cpu":
        monkeypatch.setattr(stack_passes, "TILE", 256)
        monkeypatch.setattr(gpu_pairs, "TILE", 4096)
    sizes = COUNTS | {"mixed": [0, 1, 17, 128, 0, 300, 2]}
    for case in CASES[name]:
        for label, counts in sizes.items():
            expected = by_reference(case, counts, True)
            with using_kernels(kernel_device) as launched:
                found = results(case, Jets(counts, torch.float32, device=kernel_device), True)
            assert_close(found, expected, (case, label))
            assert launched or label != "mixed" or case.keywords.get("n_own"), case


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_what_each_device_chooses_equals_the_reference(name, device):
    for case in CASES[name]:
        found = results(case, Jets(COUNTS["mixed"], torch.float32, device=device), True)
        assert_close(found, by_reference(case, COUNTS["mixed"], True), case)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("learned", ["input", "last norm"])
def test_a_gradient_arrives_when_all_else_is_frozen(training, learned):
    def gradient(dtype):
        jets = Jets([50], dtype)
        stack, x = jets.stack([4, 32, 2], ["none", "gelu", "gelu"], training), jets.tensor(50, 4)
        leaf = x if learned == "input" else stack.norms[-1].weight
        for other in jets.leaves:
            other.requires_grad_(other is leaf)
        return torch.autograd.grad(ops.apply_stack(x, stack).square().sum(), leaf)

    assert_close(gradient(torch.float32), gradient(torch.float64), learned)


def test_the_references_equal_a_loop_over_jets():
    counts = COUNTS["mixed"] + [300]  # a second group
    jets = Jets(counts, torch.float64)
    packing, x, qkv = jets.packing, jets.particles(3), jets.particles(3, 2, 4)
    parts = x.split(counts)
    for found, expected in {
        ops.segment_sum: [part.sum(0, keepdim=True) for part in parts],
        ops.segment_mean: [part.mean(0, keepdim=True).nan_to_num() for part in parts],
        ops.segment_max: [p.amax(0, keepdim=True) if len(p) else x[:1] * 0 for p in parts],
        ops.segment_softmax: [part.softmax(0) for part in parts],
    }.items():
        torch.testing.assert_close(found(x, packing), torch.cat(expected))
    assert ops.segment_softmax(1e4 * x, packing).isfinite().all()
    others = torch.cat([part.sum(0) - part for part in parts])
    torch.testing.assert_close(ops.sum_edges(x[packing.edges[1]], packing), others)
    attended = []
    for q, k, v in (jet.unbind(1) for jet in qkv.split(counts)):
        weights = (torch.einsum("ihd,jhd->ijh", q, k) / 2).softmax(1)
        attended.append(torch.einsum("ijh,jhd->ihd", weights, v))
    torch.testing.assert_close(ops.attention(qkv, packing), torch.cat(attended))
    leading = ops.attention(qkv, packing, first_only=True)[packing.counts > 0]
    torch.testing.assert_close(leading, torch.cat([jet[:1] for jet in attended]))
