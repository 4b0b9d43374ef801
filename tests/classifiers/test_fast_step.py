"""The GPU's training step, rehearsed on the CPU with a tape in the place of CUDA graphs."""

import sys
import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial
from unittest import mock

import awkward as ak
import numpy as np
import pytest
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, Freezer, GradientNormClipping, LRScheduler
from torch.optim.lr_scheduler import OneCycleLR
from torch.optim.optimizer import register_optimizer_step_pre_hook

import skjet
from skjet._training import compiling, cuda_graphs, data, fast_step, loader, step_plan, trainer
from skjet._training.net import TaggerNet
from skjet._training.shapes import RecurringShapes
from skjet.augment import ParticleDropout
from skjet.io import open_jets
from skjet.nn.ops.registry import IMPLEMENTATIONS
from skjet.tasks import DecorrelationTask, ParticleLabelTask, RegressionTask, VertexTask
from tests.classifiers.taggers import TAGGERS, PackedNet, make_tagger
from tests.classifiers.tape import Tapes
from tests.helpers import weights_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def halving(progress):
    return 2.0 ** -int(4 * progress)


# Powers of two, so that a rate is the same number in a float32 tensor.
RECIPE = {"batch_size": 32, "lr": 2**-8, "weight_decay": 2**-6, "schedule": halving}


@pytest.fixture(scope="module")
def jets(sample):
    """Of 4 to 23 particles."""
    X, y = sample[0][:256], sample[1][:256]
    particles = X.constituents
    return skjet.as_jets(particles[ak.local_index(particles) < 4 + ak.num(particles) % 20]), y


@pytest.fixture
def steps(monkeypatch):
    """Makes the CPU behave as a GPU does, and lists the fast step of each fit."""
    made = []

    def make(*args):
        made.append(fast_step.FastStep(*args))
        return made[-1]

    monkeypatch.setattr("skjet._training.net.FastStep", make)
    monkeypatch.setitem(cuda_graphs.RECORDERS, "cpu", Tapes)
    monkeypatch.setattr(loader, "_PREPARED_AHEAD", ("cpu",))
    monkeypatch.setattr(step_plan, "MIN_STEPS_TO_RECORD", 0)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.delitem(IMPLEMENTATIONS["nearest_neighbors"], "cpu")
    return made


@pytest.fixture
def compile_with(monkeypatch):
    """Replaces torch.compile by a function of the network's call."""
    return lambda wrap: monkeypatch.setattr("skjet._training.net.compiled", wrap)


def tagger(name="pfn", **params):
    return make_tagger(name, **RECIPE | {"validation_fraction": None} | params)


def unrecorded(model, *data):
    """The weights after plain steps on the same batches."""
    with mock.patch.object(fast_step.FastStep, "__call__", lambda s, b: s.net.plain_step(b)):
        return weights_of(model.fit(*data)[-1])


def assert_replays_train_alike(model, data, steps, least=3):
    expected = unrecorded(model, *data)
    np.testing.assert_allclose(weights_of(model.fit(*data)[-1]), expected, rtol=1e-4, atol=1e-5)
    assert steps[-1].n_replays >= least


@pytest.mark.parametrize("name", [name for name in TAGGERS if "module" not in name])
def test_replayed_steps_give_the_weights_of_plain_ones(name, jets, steps):
    """With dropout, batch norms and a changing rate."""
    assert_replays_train_alike(tagger(name, optimizer="adamw"), jets, steps)


@pytest.mark.parametrize("optimizer", ["adam", "lion", "muon"])
def test_each_optimiser_is_replayed_at_the_rate_of_the_moment(optimizer, jets, steps):
    model = tagger(optimizer=optimizer, max_epochs=2, validation_fraction=0.125)
    assert_replays_train_alike(model, jets, steps, least=8)
    assert model[-1].history_[-1, "batches", 6, "lr"] == 2**-11


def test_augmented_batches_recur_in_shape_before_and_after_dropout_ends(jets, steps):
    augment = ["rotation", "smearing", ParticleDropout(0.2, until=0.55)]
    assert_replays_train_alike(tagger(max_epochs=4, augment=augment), jets, steps, least=16)
    assert steps[-1].n_recorded >= 2


def test_several_collections_and_tasks_are_replayed(sample, steps):
    particles = sample[0].constituents[:1024]
    particles = particles[ak.local_index(particles) < 4 + ak.num(particles) % 7]
    tracks = particles[particles.charge != 0]
    tracks["group"] = ak.local_index(tracks) // 2
    X = ak.Array({"constituents": particles, "tracks": tracks, "size": ak.num(tracks) * 1.0})
    tasks = {
        "size": RegressionTask("size", quantiles=(0.2, 0.8), head=4),
        "group": ParticleLabelTask("group", collection="tracks", head=4),
        "vertex": VertexTask("group", collection="tracks", head=4),
        "flat": DecorrelationTask("size"),
    }
    model = tagger("gn2", optimizer="adamw", tasks=tasks, batch_size=128, class_weight={0: 2})
    model.steps.insert(1, ("tracks", skjet.JetConstituentFeaturizer(collection="tracks")))
    assert_replays_train_alike(model, (X, sample[1][:1024]), steps)


class RaiseDropout(Callback):
    def on_epoch_end(self, net, **kwargs):
        net.module_.hidden[0][2].p += 0.25


@pytest.mark.parametrize(
    ("callback", "least"),
    [
        (Freezer("output.*", at=2), 6),
        (RaiseDropout(), 6),
        (GradientNormClipping(0.01), 8),
        (LRScheduler("ExponentialLR", gamma=0.5), 8),
        (LRScheduler(OneCycleLR, max_lr=0.01, total_steps=17, step_every="batch"), 0),
    ],
)
def test_what_callbacks_change_reaches_the_step(callback, least, jets, steps):
    model = tagger(callbacks=[callback], max_epochs=2, schedule="constant")
    assert_replays_train_alike(model, jets, steps, least)


class Between(Callback):
    def __init__(self, change):
        self.change = change

    def on_epoch_end(self, net, **kwargs):
        self.change(net)


def clipping_of(net):
    return dict(net.callbacks_)["GradientNormClipping"]


def replace_weight(net):
    weight = net.module_.output.weight
    weight.data = 2 * weight.data


@pytest.mark.parametrize(
    "change",
    [
        lambda net: setattr(net.criterion_.tasks["size"], "weight", np.float32(4)),
        lambda net: setattr(net.criterion_.tasks["size"], "quantiles", (0.1, 0.6)),
        lambda net: net.criterion_.tasks["size"].centre_.fill(3),
        lambda net: setattr(clipping_of(net), "gradient_clip_value", 1e-4),
        lambda net: setattr(net, "precision", "bfloat16"),
        replace_weight,
    ],
    ids=["numpy number", "tuple", "fitted array", "callback", "precision", "storage"],
)
def test_a_recording_is_renewed_when_what_it_took_for_granted_changes(change, jets, steps):
    X = ak.with_field(jets[0], ak.num(jets[0].constituents) * 1.0, "size")
    tasks = {"size": RegressionTask("size", quantiles=(0.2, 0.8), head=4)}
    callbacks = [GradientNormClipping(1.0), Between(change)]
    model = tagger(tasks=tasks, callbacks=callbacks, max_epochs=2)
    assert_replays_train_alike(model, (X, jets[1]), steps, least=6)


@pytest.mark.parametrize(
    "attach",
    [
        lambda net, hook: net.module_.output.weight.register_hook(hook),
        lambda net, hook: net.module_.output.weight.register_post_accumulate_grad_hook(hook),
        lambda net, hook: net.optimizer_.register_step_post_hook(hook),
        lambda net, hook: register_optimizer_step_pre_hook(hook),
    ],
)
def test_a_hook_sees_every_step(attach, jets, steps):
    calls = []
    with ExitStack() as hooks:

        class Watch(Callback):
            def on_train_begin(self, net, **kwargs):
                hooks.enter_context(attach(net, lambda *_: calls.append(1)))

        tagger(callbacks=[Watch()]).fit(*jets)
    assert len(calls) == 8


def test_a_callback_finds_the_last_gradients_after_each_epoch(jets, steps):
    seen = []

    class Watch(Callback):
        def on_epoch_end(self, net, **kwargs):
            seen.append(net.module_.output.weight.grad.clone())

    model = tagger(callbacks=[Watch()], max_epochs=2)
    assert_replays_train_alike(model, jets, steps)
    torch.testing.assert_close(seen[2:], seen[:2])


def test_validation_takes_the_memory_of_the_recordings_if_it_must(jets, steps, monkeypatch):
    validate = NeuralNet.validation_step

    def in_little_memory(net, batch):
        if net._fast_step._recordings:
            raise torch.OutOfMemoryError
        return validate(net, batch)

    monkeypatch.setattr(NeuralNet, "validation_step", in_little_memory)
    assert_replays_train_alike(tagger(max_epochs=2, validation_fraction=0.125), jets, steps, 1)


class EachStep(Callback):
    def __init__(self, action):
        self.action = action

    def on_batch_end(self, net, **kwargs):
        self.action(net)


def test_a_fit_over_files_resumes_within_an_epoch_to_the_same_weights(steps, tmp_path, monkeypatch):
    X, y = open_jets(skjet.datasets.top_sample_path(), buffer_size=256)
    X, y = X[:768], y[:768]
    expected = weights_of(tagger("efn").fit(X, y)[-1])
    assert steps[-1].n_replays >= 12
    monkeypatch.setattr("skjet._training.net.SECONDS_BETWEEN_SAVES", 0)
    model, train_step = tagger("efn", checkpoint_dir=tmp_path), TaggerNet.train_step

    def interrupted(net, batch):
        if net.steps_done == 11:
            raise KeyboardInterrupt
        return train_step(net, batch)

    with mock.patch.object(TaggerNet, "train_step", interrupted), pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    np.testing.assert_allclose(weights_of(model.fit(X, y)[-1]), expected, rtol=1e-4, atol=1e-5)
    assert 0 < steps[-1].n_replays < 16


@pytest.mark.parametrize(
    "params",
    [
        {"name": "packed_module"},
        {"name": "padded_module"},
        {"optimizer": "ranger"},
        {"optimizer": "sgd"},
        {"callbacks": [EachStep(id)]},
        {"compile": False},
    ],
)
def test_by_default_code_that_a_replay_would_skip_takes_the_plain_step(params, jets, steps):
    tagger(**params).fit(*jets)
    assert not steps


@pytest.mark.parametrize(
    ("least", "expected"), [((9, 9), None), ((8, 9), (False, True)), ((8, 8), (True, True))]
)
def test_only_long_fits_pay_for_recording_and_compiling(
    least, expected, jets, steps, compile_with, monkeypatch
):
    monkeypatch.setattr(step_plan, "MIN_STEPS_TO_RECORD", least[0])
    monkeypatch.setattr(step_plan, "MIN_STEPS_TO_COMPILE", least[1])
    compile_with(lambda function: function)
    tagger().fit(*jets)
    assert ((steps[0].compiles, steps[0].records) if steps else None) == expected


def test_graphs_on_request_replay_a_users_module_or_say_why_not(jets, steps, compile_with):
    compile_with(lambda function: function)
    assert_replays_train_alike(tagger("packed_module", compile="graphs"), jets, steps)
    with pytest.warns(RuntimeWarning, match="without CUDA graphs: only the optimisers"):
        tagger(compile="graphs", optimizer="sgd").fit(*jets)


class ReadsTheDevice(PackedNet):
    def forward(self, batch):
        assert batch["features"].sum().item()
        return super().forward(batch)


class ReadsTheHost(PackedNet):
    def forward(self, batch):
        assert batch.packing.host_counts.tolist()
        return super().forward(batch)


@pytest.mark.parametrize("module", [ReadsTheDevice, ReadsTheHost])
def test_a_step_that_cannot_be_recorded_falls_back(module, jets, steps, compile_with):
    compile_with(lambda function: function)
    model = tagger("packed_module", compile="graphs", module=module)
    with pytest.warns(RuntimeWarning) as caught:
        assert_replays_train_alike(model, jets, steps, least=0)
    assert "Recording the training step as a CUDA graph failed" in str(caught[-1].message)


@pytest.mark.parametrize("stale", ["inputs", "rates"])
def test_a_replay_that_disagrees_is_given_up_without_a_trace(stale, jets, steps, monkeypatch):
    run = fast_step._Recording.run

    def faulty(self, inputs, groups):
        if stale == "inputs":
            return run(self, self.inputs, groups)
        return run(self, inputs, [{"lr": 0.0}])

    monkeypatch.setattr(fast_step._Recording, "run", faulty)
    with pytest.warns(RuntimeWarning, match="differ from the plain step's"):
        assert_replays_train_alike(tagger(), jets, steps, least=0)
    assert steps[-1].n_replays == 0


def test_a_step_too_large_to_hold_twice_is_not_recorded(jets, steps, monkeypatch):
    monkeypatch.setattr(Tapes, "warm_up", mock.Mock(side_effect=cuda_graphs.NoRoomError))
    assert_replays_train_alike(tagger(), jets, steps, least=0)
    assert not steps[-1].records


def test_memory_is_checked_before_every_recording(jets, steps, monkeypatch):
    def warm_up(self, function):
        if steps[-1].n_recorded:
            raise cuda_graphs.NoRoomError
        function()

    monkeypatch.setattr(Tapes, "warm_up", warm_up)
    model = tagger(max_epochs=2, augment=[ParticleDropout(0.2, until=0.5)])  # a shape each epoch
    assert_replays_train_alike(model, jets, steps)
    assert (steps[-1].n_recorded, steps[-1].records, steps[-1]._recordings) == (1, False, {})


def no_compiler(function, batch):
    raise RuntimeError("no compiler")


def wrong_gradients(function, batch):
    output = function(batch)
    return 2 * output - output.detach()


@pytest.mark.parametrize(
    ("call", "message"), [(no_compiler, "no compiler"), (wrong_gradients, "gradients differ")]
)
def test_a_faulty_compiler_is_given_up_but_graphs_are_not(call, message, jets, steps, compile_with):
    model = tagger(compile="graphs", validation_fraction=0.125)
    compile_with(lambda function: function)
    expected = unrecorded(model, *jets)
    compile_with(lambda function: partial(call, function))
    with pytest.warns(RuntimeWarning, match=f"Compiling the network failed.*{message}"):
        np.testing.assert_allclose(weights_of(model.fit(*jets)[-1]), expected, atol=1e-5)
    assert steps[-1].n_replays >= 3


def test_a_step_that_fails_halfway_is_counted_once_by_batch_norms(jets, steps, compile_with):
    model, calls = tagger("particlenet_lite", compile=True, dropout=0.0), []

    def out_of_memory_later(function, batch):
        calls.append(function(batch))
        if len(calls) == 4:
            raise torch.OutOfMemoryError
        return calls[-1]

    compile_with(lambda function: function)
    expected = unrecorded(model, *jets)
    compile_with(lambda function: partial(out_of_memory_later, function))
    with pytest.warns(RuntimeWarning, match="The fast training step failed"):
        np.testing.assert_allclose(weights_of(model.fit(*jets)[-1]), expected, atol=1e-5)


def test_a_sealed_batch_compiles_to_one_graph_for_all_shapes(jets, steps, monkeypatch):
    graphs = []

    def backend(graph, inputs, **options):
        graphs.append(graph)
        return graph.forward

    class Untraced(Tapes):  # the compiler would pass over whatever runs under a tape
        def record(self, function):
            result = function()
            return lambda: [result[k].copy_(x) for k, x in function().items()], result

    torch.compiler.reset()
    monkeypatch.setitem(cuda_graphs.RECORDERS, "cpu", Untraced)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(compiling, "_compiled_call", compiling._compiled_call.__wrapped__)
    tagger("part", compile="graphs", batch_size=40, optimizer="adamw").fit(*jets)
    assert steps[-1].compiles
    assert steps[-1].n_replays
    assert len(graphs) == 1


def test_a_replayed_step_is_a_few_calls_however_deep_the_network(jets, steps, monkeypatch):
    class Silent(Tapes):
        def record(self, function):
            return tuple, function()

    counts, call = [], fast_step.FastStep.__call__

    def counted(self, batch):
        calls, before = [], (self.n_replays + 1, self.n_recorded)
        sys.setprofile(lambda frame, event, _: calls.append(event.endswith("call")))
        try:
            return call(self, batch)
        finally:
            sys.setprofile(None)
            counts.extend([sum(calls)] if (self.n_replays, self.n_recorded) == before else [])

    monkeypatch.setitem(cuda_graphs.RECORDERS, "cpu", Silent)
    monkeypatch.setattr(fast_step, "require_agreement", lambda *_: None)
    monkeypatch.setattr(fast_step.FastStep, "__call__", counted)
    for depth in (1, 3):
        tagger("part", depth=depth).fit(*jets)
    assert len(set(counts)) == 1
    assert counts[0] < 60  # built-in functions included


def test_batches_are_prepared_on_another_thread(jets, steps, monkeypatch):
    threads, load = set(), data.load

    def spy(*args):
        threads.add(threading.current_thread())
        return load(*args)

    monkeypatch.setattr(data, "load", spy)
    found = (model := tagger().fit(*jets)).predict_proba(jets[0])
    assert threads
    assert threading.current_thread() not in threads
    monkeypatch.setattr(loader, "_PREPARED_AHEAD", ())
    np.testing.assert_array_equal(found, model.predict_proba(jets[0]))


@pytest.mark.parametrize("reads", [False, True])
def test_only_a_callback_that_looks_at_the_history_waits_for_each_loss(reads, jets, monkeypatch):
    sizes, seen, build, record = [], [], trainer.build_net, TaggerNet._record_losses

    def spy(net):
        sizes.extend([len(net._pending)] if net._pending else [])
        record(net)

    def look(net):
        seen.append(net.history[-1, "batches", -1, "train_loss"] if reads else None)

    monkeypatch.setattr(TaggerNet, "_record_losses", spy)
    monkeypatch.setattr(trainer, "build_net", lambda *a, **k: build(*a, **k | {"sync_every": 100}))
    losses = (
        tagger(callbacks=[EachStep(look)]).fit(*jets)[-1].history_[0, "batches", :, "train_loss"]
    )
    assert sizes == ([1] * 8 if reads else [8])
    assert seen == (losses if reads else [None] * 8)


def epoch_of(counts, batch_size, shapes, seed=0):
    rng, n_jets = np.random.default_rng(seed), len(counts["constituents"])
    order = rng.permutation(n_jets)
    return list(shapes.batches(counts, order, data.batch_sizes(n_jets, batch_size), rng))


@pytest.fixture(scope="module")
def population(sample):
    """The multiplicities, tracks and labels of 50,000 jets drawn from the sample."""
    particles, rows = sample[0].constituents, np.random.default_rng(0).integers(6000, size=50_000)
    counts = (ak.to_numpy(ak.sum(x, axis=1)) for x in (particles.E > 0, particles.charge != 0))
    return [x[rows] for x in (*(np.minimum(n, 128) for n in counts), sample[1])]


@pytest.mark.parametrize("batch_size", [128, 512])
@pytest.mark.parametrize("with_tracks", [False, True])
def test_an_epoch_has_every_jet_once_in_two_shapes_of_batch(batch_size, with_tracks, population):
    n, tracks, _ = population
    counts = {"constituents": n - tracks, "tracks": tracks} if with_tracks else {"constituents": n}
    batches = epoch_of(counts, batch_size, RecurringShapes())
    assert sorted(np.concatenate(batches)) == list(range(len(n)))
    shapes = Counter(
        (len(rows), (n[rows] ** 2).sum(), *(x[rows].sum() for x in counts.values()))
        for rows in batches
    )
    assert sum(count for _, count in shapes.most_common(2)) >= 0.95 * len(batches)


def test_windows_of_files_share_their_shapes(population):
    n, shapes, seen = population[0], RecurringShapes(), Counter()
    for seed in range(6):
        window = np.random.default_rng(seed).choice(n, 32_768)
        batches = epoch_of({"constituents": window}, 512, shapes, seed)
        seen.update((window[rows].sum(), (window[rows] ** 2).sum()) for rows in batches)
    recurring = [count for count in seen.values() if count > 1]
    assert len(recurring) <= 9
    assert sum(recurring) >= 0.95 * seen.total()


def test_trading_changes_few_jets_and_mixes_the_labels_no_worse(population):
    n, _, y = population
    batches = epoch_of({"constituents": n}, 512, RecurringShapes())
    drawn = np.random.default_rng(0).permutation(len(n))
    assert np.mean(np.concatenate(batches) != drawn) < 0.08
    assert np.std([y[rows].mean() for rows in batches]) < 0.5 / 512**0.5  # that of random batches


@pytest.mark.parametrize("sizes", [[7] * 40, [0] * 40, [127, 128] * 20, [0] * 39 + [300], [3, 5]])
def test_odd_multiplicities_still_give_every_jet_once(sizes):
    batches = epoch_of({"constituents": np.array(sizes)}, 4, RecurringShapes())
    assert sorted(np.concatenate(batches)) == list(range(len(sizes)))
