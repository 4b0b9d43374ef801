"""What can be shown about the CUDA path without a GPU, and the rest where there is one."""

import io
import pickle
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from joblib import Parallel, cpu_count, delayed
from skorch.callbacks import LRScheduler
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from skjet._estimators.classifier import ClassifierNet
from skjet._training import compiling, data
from skjet._training.device import _own_gpu
from skjet._training.distributed import Processes
from skjet._training.objective import Objective
from skjet._training.trainer import build_net
from skjet.tasks import ClassificationTask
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
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    monkeypatch.setattr(compiling, "_compiled_call", compiling._compiled_call.__wrapped__)
    torch.compiler.reset()
    for depth in range(1, 13):
        layers = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(depth)))
        compiling.compiled(layers, True)(torch.ones(3, 2))
    assert counter.frame_count == 12


def test_batches_for_cuda_graphs_have_few_shapes_and_every_jet_once(sample):
    _, examples = prepared("efn", sample[0], META)
    sizes = data.batch_sizes(len(examples), 200)
    (window,) = examples.inputs.shuffled(examples, sizes[None], 0, [0], 0)
    batches = list(window.batches(aligned=True))
    assert sorted(np.concatenate(batches)) == list(range(6000))
    totals = [examples.inputs.sizes[rows].sum() for rows in batches[:-1]]
    assert all(total % compiling.PARTICLE_MULTIPLE == 0 for total in totals)
    assert len(set(totals)) < 10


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
@pytest.mark.parametrize("mode", [True, "graphs"])
def test_a_compiled_fit_predicts_like_the_eager_network(mode, X, y):
    tagger = tiny_tagger(device="cuda", compile=mode).fit(X, y)
    found = tagger.predict_proba(X)
    assert np.isfinite(weights_of(tagger[-1])).all()
    np.testing.assert_allclose(
        found, tagger.set_params(net__compile=False).predict_proba(X), atol=1e-3
    )


def test_a_pickle_has_no_tensors_but_those_that_skorch_maps_to_the_cpu(X, y):
    class Finder(pickle.Pickler):
        def persistent_id(self, value):
            assert not torch.is_tensor(value)

    scheduler = LRScheduler("ExponentialLR", gamma=0.5)
    Finder(io.BytesIO()).dump(tiny_tagger(schedule="constant", callbacks=[scheduler]).fit(X, y))
