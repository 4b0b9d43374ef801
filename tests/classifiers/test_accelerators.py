"""What can be shown about the CUDA path without a GPU, and the rest where there is one."""

import io
import pickle
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import awkward as ak
import numpy as np
import pytest
import torch
from joblib import Parallel, cpu_count, delayed
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from skjet._estimators.classifier import ClassifierNet
from skjet._estimators.examples import Given
from skjet._jets import flatten_jets
from skjet._training import compiling, cuda_graphs, data, fast_step
from skjet._training.device import _own_gpu, arithmetic, uses_bfloat16
from skjet._training.distributed import Processes
from skjet._training.objective import Objective
from skjet._training.trainer import build_net
from skjet.tasks import ClassificationTask, RegressionTask
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.conftest import needs_cuda
from tests.helpers import inputs_for, tiny_tagger, weights_of

META = torch.device("meta")


def prepared(name, X, device, **options):
    """A skorch net on ``device``, and examples for it."""
    tagger = make_tagger(name)
    classifier, jets = tagger[-1], tagger[:-1].fit_transform(X) if len(tagger) > 1 else X
    inputs, spec = inputs_for(classifier, jets)
    module = classifier._build_module(spec, 2).to(device)
    objective = Objective(ClassificationTask.with_classes(np.arange(2)), {}, ())
    net = build_net(ClassifierNet, module, objective, 0, [], device=str(device), **options)
    return net, replace(data.Examples.unlabelled(inputs), y=np.arange(len(inputs)) % 2)


class NoMixedDevices(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        devices = {x.device for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.ndim}
        assert len(devices) < 2, f"{op} mixes {devices}"
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", TAGGERS)
def test_a_step_neither_reads_the_device_nor_leaves_a_tensor_on_the_host(name, resident, X):
    """A meta tensor has no values, so whatever would wait for a GPU raises here."""
    net, examples = prepared(name, X, META, optimizer=torch.optim.AdamW)
    examples.inputs.keep_on(META, 10**9 * resident)
    assert bool(examples.inputs.resident) == resident
    with NoMixedDevices():
        batch = data.load(examples, np.arange(32), META, False)
        assert net.train_step(batch)["loss"].is_meta
    assert all(state["exp_avg"].is_meta for state in net.optimizer_.state.values())


@pytest.mark.parametrize("name", TAGGERS)
def test_the_gpus_layout_and_operations_give_the_cpus_logits(name, X, monkeypatch):
    net, examples = prepared(name, X, torch.device("cpu"))
    expected = net.module_.eval()(examples.inputs.take(np.arange(96), torch.device("cpu")))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    examples.inputs.keep_on(torch.device("cpu"), 10**9)
    found = net.module_(examples.inputs.take(np.arange(96), torch.device("cpu"), compiled=True))
    torch.testing.assert_close(found, expected)


def test_jets_taken_from_resident_ones_do_not_read_the_old_copy(X):
    cpu, inputs = torch.device("cpu"), prepared("pfn", X, torch.device("cpu"))[1].inputs
    rows = np.array([70, 3])
    expected = inputs.take(rows, cpu)["features"]
    inputs.keep_on(cpu, 10**9)
    joined = type(inputs).concatenate([inputs, inputs])
    assert torch.equal(inputs.select(rows).take(np.arange(2), cpu)["features"], expected)
    assert torch.equal(joined.take(len(X) + rows, cpu)["features"], expected)


@pytest.mark.parametrize("name", ["particlenet", "part", "resnext"])
def test_augmentation_neither_reads_the_device_nor_leaves_a_tensor_on_the_host(name, X):
    tagger = make_tagger(name, augment=["rotation", "reflection", "dropout", "smearing"])
    if name != "resnext":
        tagger.set_params(features__features=["kin", "charge * eta"])
    net, jets = tagger[-1], flatten_jets(tagger[:-1].fit_transform(X))
    given = Given(jets, np.zeros(len(X)), np.ones(len(X)))
    inputs, _ = net._read_to_train(given, inputs_for(net, jets)[1], ClassificationTask(), {})
    inputs.keep_on(META, 10**9)
    window = data.Window(data.Examples.unlabelled(inputs), np.arange(96), np.array([48, 48]), 0)

    def load(rows, kept):
        return data.load(window.examples, rows, META, False, kept)

    with NoMixedDevices():
        (batch, _), _ = inputs.augmenter.batches(window, load, None, [0], np.zeros(2))
    assert not batch.aside
    assert all(x.is_meta for x in batch.inputs.collections["constituents"].tensors.values())


@pytest.mark.parametrize("name", ["particlenet", "part", "pfn"])
def test_one_graph_serves_all_batches(name, X):
    torch.compiler.reset()
    net, examples = prepared(name, X, torch.device("cpu"))
    counter = CompileCounter()
    network = torch.compile(net.module_, dynamic=True, backend=counter)
    for rows in (np.arange(21), np.arange(30, 55), np.arange(60, 93)):
        network(examples.inputs.take(rows, torch.device("cpu"), compiled=True))
    assert counter.frame_count == 1


def test_every_candidate_of_a_search_is_compiled(monkeypatch):
    counter = CompileCounter()
    backend = partial(torch.compile, backend=counter, dynamic=True)
    monkeypatch.setattr(torch, "compile", lambda function, **_: backend(function))
    monkeypatch.setattr(compiling, "_compiled_call", compiling._compiled_call.__wrapped__)
    torch.compiler.reset()
    for depth in range(1, 13):
        layers = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(depth)))
        compiling.compiled(layers)(torch.ones(3, 2))
    assert counter.frame_count == 12


def test_losses_read_late_are_the_same_losses(X):
    histories = []
    for sync_every in (1, 5):
        torch.manual_seed(0)
        options = {"sync_every": sync_every, "batch_size": 8, "max_epochs": 1, "verbose": 0}
        net, examples = prepared("pfn", X, torch.device("cpu"), **options)
        histories.append(
            net.train(examples, None, None, Processes(), False).history[
                0, "batches", :, "train_loss"
            ]
        )
    assert len(histories[0]) == 12
    assert histories[0] == histories[1]


def worker_resources():
    with mock.patch("torch.cuda.device_count", return_value=2):
        return torch.get_num_threads(), _own_gpu()


def test_workers_share_out_the_threads_and_the_gpus():
    seen = set()
    for _ in range(200):  # until both workers have started and taken a job
        seen |= set(Parallel(2)(delayed(worker_resources)() for _ in range(4)))
        if len(seen) > 1:
            break
        time.sleep(0.1)
    assert {gpu for _, gpu in seen} == {"cuda:0", "cuda:1"}
    assert max(threads for threads, _ in seen) <= max(1, cpu_count() // 2)


def test_importing_skjet_and_its_metrics_leaves_torch_unloaded():
    code = "import sys, skjet, skjet.metrics; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@needs_cuda
@pytest.mark.cuda
@pytest.mark.parametrize("name", TAGGERS)
def test_a_cuda_step_does_not_synchronise(name, X):
    device = torch.device("cuda")
    net, examples = prepared(name, X, device, optimizer=torch.optim.AdamW, optimizer__fused=True)
    net.train_step(data.load(examples, np.arange(32), device, False))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = net.train_step(data.load(examples, np.arange(32, 64), device, False))["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_cuda
@pytest.mark.cuda
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("particlenet", "muon"),
        ("part", "muon"),
        ("lgatr_slim", "lion"),
        ("lorentznet", "adamw"),
        ("gn2", "adamw"),
        ("pcnn", "adam"),
    ],
)
def test_a_default_fit_replays_cuda_graphs_and_learns_as_plain_steps_do(name, optimizer, sample):
    X, y = (values[:3200] for values in sample)
    options = {"batch_size": 64, "max_epochs": 4, "validation_fraction": None}
    tagger = make_tagger(name, "cuda", optimizer=optimizer, **options)
    tagger.set_params(features__max_particles=128)
    run = fast_step._Recording.run
    with mock.patch.object(fast_step._Recording, "run", autospec=True, side_effect=run) as replay:
        fast = tagger.fit(X, y)[-1].history_[-1, "train_loss"]
    assert replay.call_count > 100
    plain = tagger.set_params(net__compile=False).fit(X, y)[-1].history_[-1, "train_loss"]
    assert fast == pytest.approx(plain, rel=0.15)


@needs_cuda
@pytest.mark.cuda
def test_the_gpu_is_usable_after_a_recording_has_failed():
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError):
        cuda_graphs.CudaGraphs(x.device).record(lambda: x.sum().item())
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.rand_like(x).sum() > 0
    torch.cuda.empty_cache()


@needs_cuda
@pytest.mark.cuda
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_compiled_fit_predicts_like_the_eager_network(X, y):
    tagger = tiny_tagger(device="cuda", compile="graphs", max_epochs=6).fit(X, y)
    found = tagger.predict_proba(X)
    assert np.isfinite(weights_of(tagger[-1])).all()
    np.testing.assert_allclose(
        found, tagger.set_params(net__compile=False).predict_proba(X), atol=1e-3
    )


@pytest.mark.parametrize("fails", [False, True])
def test_the_recorder_calls_torch_as_its_signatures_ask(fails):
    """torch.cuda is a mock here, which checks names and arguments, and nothing else."""
    names = "graph_pool_handle current_device synchronize empty_cache current_stream device stream"
    fakes = {n: mock.create_autospec(getattr(torch.cuda, n)) for n in [*names.split(), "graph"]}
    for name in ("device", "graph"):
        fakes[name].return_value.__exit__.return_value = False
    generator, function = mock.create_autospec(torch.Generator), mock.Mock(return_value="result")
    fakes |= {
        "stream": lambda stream: nullcontext(),
        "Stream": mock.Mock(),
        "CUDAGraph": mock.Mock(
            return_value=mock.create_autospec(torch.cuda.CUDAGraph, instance=True)
        ),
        "default_generators": {1: generator},
        "memory_reserved": mock.Mock(side_effect=[0, 100]),
        "mem_get_info": lambda: (110 if fails else 200, 1000),
    }
    stop = mock.patch("skjet._utils.torch_private.stop_allocating_to_pool")
    with mock.patch.multiple(torch.cuda, **fakes), stop:
        recorder = cuda_graphs.CudaGraphs(torch.device("cuda:1"))
        with pytest.raises(cuda_graphs.NoRoomError) if fails else nullcontext():
            recorder.warm_up(function)
        function.side_effect = RuntimeError if fails else None
        with pytest.raises(RuntimeError) if fails else nullcontext():
            assert recorder.record(function)[1] == "result"
    assert generator.graphsafe_set_state.called == fails


@pytest.mark.parametrize(("capability", "half"), [((7, 0), False), ((7, 5), False), ((8, 0), True)])
def test_gpus_without_bfloat16_train_in_float32_and_all_predict_in_it(capability, half):
    with mock.patch("torch.cuda.get_device_capability", return_value=capability):
        assert uses_bfloat16("auto", torch.device("cuda"), training=True) == half
        assert not uses_bfloat16("auto", torch.device("cuda"), training=False)


def test_a_gpu_predicts_without_tf32_and_leaves_the_setting_as_it_was():
    convolutions, context = torch.backends.cudnn.conv, ("auto", torch.device("cuda"), False)
    with arithmetic(*context):
        with arithmetic(*context):  # as another thread would
            pass
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32


class OnGpu(torch.Tensor):
    is_cpu = False

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def __reduce_ex__(self, protocol):
        raise AssertionError("This would need the same GPU to be loaded.")


class Remembers(Callback):
    def on_train_end(self, net, **kwargs):
        self.seen_ = [{"weight": torch.ones(2).as_subclass(OnGpu)}]


@pytest.mark.parametrize("n_gpus", [0, 1])
@pytest.mark.parametrize("device", ["auto", "cuda:3"])
def test_a_pickle_from_a_fourth_gpu_opens_on_a_smaller_host(device, n_gpus, X, y):
    callbacks = [Remembers(), EarlyStopping(load_best=True)]
    tagger = tiny_tagger(callbacks=callbacks, tasks={"mass": RegressionTask("true_mass")})
    X = ak.with_field(X, np.arange(len(X)) + 50.0, "true_mass")
    expected = tagger.fit(X, y).predict_proba(X)
    tagger[-1].device, tagger[-1].net_.device = device, "cuda:3"
    tagger[-1].tasks_["mass"].kept = torch.ones(2).as_subclass(OnGpu)
    tagger[-1].net_.criterion_.tasks = {}  # skorch maps these, but only from a real GPU
    data = pickle.dumps(tagger)
    gpus = {"device_count": lambda: n_gpus, "is_available": lambda: n_gpus > 0}
    with mock.patch.multiple(torch.cuda, **gpus):
        loaded = pickle.loads(data)
    assert loaded[-1].device == "auto"
    assert dict(loaded[-1].net_.callbacks_)["Remembers"].seen_[0]["weight"].tolist() == [1, 1]
    np.testing.assert_array_equal(loaded.set_params(net__device="cpu").predict_proba(X), expected)


def test_a_pickle_has_no_tensors_but_those_that_skorch_maps_to_the_cpu(X, y):
    class Finder(pickle.Pickler):
        def persistent_id(self, value):
            assert not torch.is_tensor(value)

    scheduler = LRScheduler("ExponentialLR", gamma=0.5)
    Finder(io.BytesIO()).dump(tiny_tagger(schedule="constant", callbacks=[scheduler]).fit(X, y))
