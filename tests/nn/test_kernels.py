"""The GPU's kernels in whole networks, in bfloat16, compiled, and when they cannot be trusted."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from skjet.nn import BatchNorm, CollectionBatch, JetBatch, Packing, PairEmbedding, ops
from skjet.nn.ops.gpu import launch, trial
from skjet.nn.packing import constant
from tests.conftest import needs_cuda
from tests.nn.backbones import BACKBONES, RandomJets, make_backbone
from tests.nn.kernels import using_kernels

RAGGED = {"pf": [5, 0, 19, 1], "sv": [2, 0, 1, 0]}
NETWORKS = sorted({*BACKBONES} - {"pcnn", "part_plain"})
needs_ampere = pytest.mark.skipif(
    torch.cuda.is_available() and not launch.has_tensor_cores(torch.device("cuda")),
    reason="older GPUs have neither bfloat16 nor the kernels for stacks",
)


def batch_on(device, counts=RAGGED, compiled=False):
    batch = RandomJets(**counts).packed()
    collections = {
        name: CollectionBatch(
            Packing.from_counts(part.packing.counts, device, compiled),
            {key: x.to(device) for key, x in part.tensors.items()},
        )
        for name, part in batch.collections.items()
    }
    per_jet = {key: x.to(device) for key, x in batch.per_jet.items()}
    return JetBatch(collections, per_jet, batch.pair_formulas)


def loss_of(network, batch):
    jet = network(batch).jet.float()
    return (jet - torch.arange(jet.numel(), device=jet.device).sin().view_as(jet)).square().mean()


def flat(tensors):
    return torch.cat([x.detach().flatten().cpu().double() for x in tensors if x is not None])


def gradient(network, batch, run=None):
    loss = loss_of(run or network, batch)
    return flat([loss, *torch.autograd.grad(loss, [*network.parameters()], allow_unused=True)])


def relative_error(found, expected):
    return (found - expected).norm() / expected.norm()


@pytest.mark.parametrize("name", [*NETWORKS, "particlenet on a T4", "part on a T4"])
def test_a_network_trains_through_the_kernels_as_through_the_references(
    name, kernel_device, monkeypatch
):
    name, _, older_gpu = name.partition(" on ")
    if older_gpu:
        monkeypatch.setattr(launch, "has_tensor_cores", lambda _: False)

    def trained(network, batch):
        start, optimizer = flat(network.parameters()), torch.optim.SGD(network.parameters(), 1e-3)
        for _ in range(2):
            optimizer.zero_grad()
            loss_of(network, batch).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 50.0)
            optimizer.step()
        with torch.no_grad():
            return flat(network.parameters()) - start, flat([network.eval()(batch).jet])

    expected = trained(make_backbone(name).double(), batch_on("cpu").double())
    with using_kernels(kernel_device) as launched:
        found = trained(make_backbone(name).to(kernel_device), batch_on(kernel_device))
    assert launched
    assert not (older_gpu and "stacks.layer" in launched)
    assert relative_error(found[0], expected[0]) < 1e-2
    assert relative_error(found[1], expected[1]) < 1e-3


@pytest.mark.parametrize("name", ["particlenet", "part", "lorentznet"])
@needs_ampere
def test_bfloat16_passes_its_trials_and_stays_near_float32(name, kernel_device):
    network, batch = make_backbone(name).to(kernel_device), batch_on(kernel_device)
    expected = gradient(make_backbone(name), batch_on("cpu"))
    with using_kernels(kernel_device), torch.autocast(kernel_device, torch.bfloat16):
        loss = loss_of(network, batch)
    with using_kernels(kernel_device):
        found = flat([loss, *torch.autograd.grad(loss, [*network.parameters()], allow_unused=True)])
    assert found[0] == pytest.approx(expected[0], rel=0.05)
    assert torch.cosine_similarity(found[1:], expected[1:], dim=0) > 0.9


@needs_ampere
def test_the_published_pair_embedding_passes_its_trial_in_bfloat16(kernel_device):
    """Rounding grows with depth, and its first norm's bias has a gradient of zero."""
    embedding = PairEmbedding(4, [64, 64, 64, 8]).to(kernel_device)
    with using_kernels(kernel_device) as launched, torch.autocast(kernel_device, torch.bfloat16):
        embedding(batch_on(kernel_device))
    assert "stacks.layer" in launched


@pytest.mark.parametrize(
    "name", ["particlenet", "part", "lorentznet", "pelican", "lgatr_slim", "gn2"]
)
def test_with_kernels_a_network_is_one_graph_that_stays_on_the_device(name, monkeypatch):
    """Meta tensors have no values to wait for, and are not on the host."""
    monkeypatch.setattr(launch, "DEVICE_TYPES", ("meta",))
    monkeypatch.setattr(launch, "working_dtype", lambda x: x.dtype)
    monkeypatch.setattr(trial, "_failure", lambda *_: None)
    monkeypatch.setattr(trial, "VERDICTS", {})
    network, graphs = make_backbone(name, {"pf": 5}).to("meta"), []
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.1

    def record(graph, inputs):
        assert all(x.is_meta for x in inputs if torch.is_tensor(x) and x.ndim)
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    compiled = torch.compile(network, backend=record, fullgraph=True, dynamic=True)
    for counts in ([5, 0, 19, 1, 3, 3], [70, 8, 0, 9, 2, 5, 3]):
        compiled(batch_on("meta", {"pf": counts}, True))
    (graph,) = graphs
    assert "torch.ops.skjet" in graph.print_readable(False)


@needs_ampere
def test_a_compiled_step_holds_its_trials_while_tracing_and_has_the_same_gradient(kernel_device):
    class Both(nn.ModuleList):
        def forward(self, batch):
            first, second = (network(batch) for network in self)
            return first._replace(jet=torch.cat([first.jet, second.jet], dim=1))

    network = Both(make_backbone(name, {"pf": 5}) for name in ("part", "particlenet"))
    expected = gradient(network, batch_on("cpu", {"pf": RAGGED["pf"]}))
    backend = "inductor" if kernel_device == "cuda" else "aot_eager"
    torch.compiler.reset()
    compiled = torch.compile(
        network.to(kernel_device), backend=backend, fullgraph=True, dynamic=True
    )
    with using_kernels(kernel_device) as launched, pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "VERDICTS", verdicts := {})
        found = gradient(network, batch_on(kernel_device, {"pf": RAGGED["pf"]}, True), compiled)
    assert len(verdicts) > 5
    assert all(verdicts.values())
    assert "stacks.input_backward" in launched
    assert relative_error(found, expected) < 1e-3


def test_off_the_cpu_padding_gives_the_same_groups(monkeypatch):
    packing, x = Packing.from_counts(torch.tensor([2, 0, 1])), torch.tensor([[1.0], [2], [3]])
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    assert packing.pad(x)[0].flatten(1).tolist() == [[1, 2], [0, 0], [3, 0]]
    assert constant([0, -1, 2], x).tolist() == [0, -1, 2]


def test_dropout_is_seeded_new_at_each_call_and_unbiased(kernel_device):
    n, heads = 16, 4
    packing = Packing.from_counts(torch.tensor([n] * 8), kernel_device)
    qkv = torch.zeros(8, n, 3, heads, n, device=kernel_device)
    qkv[:, :, 2] = torch.eye(n)[:, None]  # so the output is the weights

    def weights(seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        return n * ops.attention(qkv.flatten(0, 1), packing, p=0.3).view(8, n, heads, n).cpu()

    with using_kernels(kernel_device) as launched:
        first, second, again = weights(1), weights(), weights(1)
    assert "attention.attend" in launched
    assert torch.equal(first, again)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert first.max() == pytest.approx(1 / 0.7, rel=1e-5)
    for other in second, first.transpose(1, 3), *(first.roll(1, axis) for axis in range(4)):
        assert abs(torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1]) < 0.1


def test_the_first_row_alone_can_attend(kernel_device):
    counts, qkv = torch.tensor([3, 0, 18, 0]), torch.randn(21, 3, 1, 19)
    expected = ops.attention(qkv, Packing.from_counts(counts), first_only=True)
    with using_kernels(kernel_device):
        packing = Packing.from_counts(counts, kernel_device)
        found = ops.attention(qkv.to(kernel_device), packing, first_only=True)
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-4)


def test_a_nan_is_not_hidden_and_neighbours_stay_within_their_jet(kernel_device):
    packing = Packing.from_counts(torch.tensor([3, 3]), kernel_device)
    x = torch.arange(6.0, device=kernel_device)[:, None]
    x[1] = torch.nan
    with using_kernels(kernel_device):
        largest, neighbors = ops.segment_max(x, packing), ops.nearest_neighbors(x, packing, 3)
    torch.testing.assert_close(largest.cpu(), torch.tensor([[torch.nan], [5]]), equal_nan=True)
    assert neighbors.tolist() == [[2, 1, 6], [0, 2, 6], [0, 1, 6], [4, 5, 6], [3, 5, 6], [4, 3, 6]]


@needs_ampere
def test_a_norm_keeps_the_variance_of_a_feature_far_from_zero(kernel_device):
    x, norm = 1e4 + torch.randn(500, 3), BatchNorm(3).to(kernel_device)
    with using_kernels(kernel_device):
        ops.apply_stack(x.to(kernel_device), ops.Stack([], [norm], ["none"]))
    torch.testing.assert_close(norm.running_var.cpu(), x.double().var(0).float(), atol=0, rtol=1e-3)


@pytest.mark.parametrize(
    ("broken", "fault", "message"),
    [
        ("attention.attend", "raises", "attention .* out of shared memory"),
        ("attention.attend_backward", "disagrees", "attention .* differs"),
        ("stacks.weight_backward", "disagrees", "layers .* differs"),
        ("pairs.features", "disagrees", "pair features .* differs"),
    ],
)
@needs_ampere
def test_a_faulty_kernel_gives_way_to_the_reference(broken, fault, message, kernel_device):
    run, calls = launch.run, []

    def faulty(name, grid, *arguments, **constants):
        calls.append(name)
        if name == broken and fault == "raises":
            raise RuntimeError("out of shared memory")
        run(name, grid, *arguments, **constants)
        if name == broken:
            [x for x in arguments if torch.is_tensor(x)][-1].mul_(1.01)

    expected = gradient(make_backbone("part"), batch_on("cpu"))
    network, batch = make_backbone("part").to(kernel_device), batch_on(kernel_device)
    with using_kernels(kernel_device), pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "VERDICTS", {})
        patch.setattr(launch, "run", faulty)
        with pytest.warns(RuntimeWarning, match=f"kernel for {message}") as caught:
            loss_of(network, batch)
        calls.clear()
        found = gradient(network, batch)
    assert sum("skjet's" in str(warning.message) for warning in caught) == 1
    assert broken not in calls
    assert "class_attention.pool" in calls
    assert relative_error(found, expected) < 1e-3


def test_a_trial_leaves_the_random_state_alone_and_works_in_inference_mode(kernel_device):
    packing, x = Packing.from_counts(torch.tensor([2, 1]), kernel_device), torch.ones(3, 2)
    state = torch.get_rng_state()
    with using_kernels(kernel_device), pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "VERDICTS", verdicts := {})
        with torch.inference_mode():
            assert ops.segment_sum(x.to(kernel_device), packing).tolist() == [[2, 2], [1, 1]]
    assert list(verdicts.values()) == [True]
    assert torch.equal(torch.get_rng_state(), state)


def test_without_triton_the_references_run(monkeypatch):
    monkeypatch.setattr(launch, "DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(trial, "VERDICTS", {})
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(RuntimeWarning, match="Triton is not installed"):
        total = ops.segment_sum(torch.ones(3, 1), Packing.from_counts(torch.tensor([2, 1])))
    assert total.tolist() == [[2], [1]]


def test_networks_on_a_cpu_do_not_import_triton():
    code = """
import sys, torch
from skjet.nn import JetBatch, Packing
from skjet.nn.gn2 import GN2
batch = JetBatch.of(Packing.from_counts(torch.tensor([2, 1])), {"features": torch.ones(3, 2)})
GN2(2, width=16, heads=2, depth=1)(batch).jet.sum().backward()
sys.exit("triton" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@needs_cuda
@pytest.mark.cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_a_gradient_repeats_exactly_and_can_be_captured(name):
    network, batch = make_backbone(name).cuda(), batch_on("cuda")
    if name == "particlenet" and not launch.has_tensor_cores(torch.device("cuda")):
        pytest.skip("this GPU takes the reference for edges")

    def step():
        loss = loss_of(network, batch)
        return torch.autograd.grad(loss, [*network.parameters()], allow_unused=True)

    with using_kernels("cuda"), torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        first, second = flat(step()), flat(step())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            captured = step()
        graph.replay()
        assert torch.equal(first, second)
        assert relative_error(flat(captured), first) < 1e-5
