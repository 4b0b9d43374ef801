import copy

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback
from torch import nn
from weaver.utils.nn.optimizer.ranger import Ranger as WeaversRanger

from skjet._training.hidden_matrices import hidden_matrices
from skjet._training.optimizers import OPTIMIZERS
from skjet._training.schedules import SCHEDULES
from tests.classifiers.taggers import make_tagger
from tests.helpers import batch_of


@pytest.mark.parametrize(
    ("name", "epochs", "factors"),
    [
        ("steps", 30, {0: 1, 9.9: 1, 10.1: 0.1, 29: 0.01}),
        ("flat_decay", 20, {0: 1, 14: 1, 17: 0.1, 20: 0.01}),
        ("trapezoid", 20, {1: 1, 6: 1, 13: 0.5015}),
        ("cosine", 10, {0: 1, 5: 0.5, 10: 0}),
        ("staircase", 50, {0: 1, 4.9: 1, 5.1: 0.7, 12: 0.49}),
        ("cosine_restarts", 35, {0: 0.25, 3.5: 1, 6: 0.5, 8.001: 1, 12: 0.5, 24: 0.5}),
    ],
)
def test_schedules_pass_through_their_papers_points(name, epochs, factors):
    assert {e: SCHEDULES[name](e / epochs) for e in factors} == pytest.approx(factors, abs=1e-5)


def test_cosine_restarts_starts_each_epoch_at_the_rate_of_lorentznets_code():
    """That warms up, then steps torch's scheduler, and halves the rate after epochs 31 to 33."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 4, 2)
    rates = []
    for _ in range(28):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    rates += [rates[-1] / 2, rates[-1] / 4, rates[-1] / 8]
    schedule = SCHEDULES["cosine_restarts"]
    assert [schedule(epoch / 35 + 1e-12) for epoch in range(4, 35)] == pytest.approx(rates)
    assert (np.diff([schedule(x) for x in np.linspace(16.01 / 35, 1, 999)]) <= 0).all()


def descend(make_optimizer, steps):
    weight = torch.nn.Parameter(torch.tensor([3.0, -2.0]))
    optimizer = make_optimizer([weight])
    for _ in range(steps):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
    return weight.tolist()


def test_lion_steps_by_the_sign_after_decay():
    found = descend(lambda weights: OPTIMIZERS["lion"](weights, 0.1, 0.5), 1)
    assert found == pytest.approx([3 * 0.95 - 0.1, -2 * 0.95 + 0.1])


def test_ranger_follows_weavers():
    found = descend(lambda weights: OPTIMIZERS["ranger"](weights, 0.05, 0.01), 100)
    assert found == pytest.approx(
        descend(lambda w: WeaversRanger(w, 0.05, weight_decay=0.01), 100), rel=1e-3
    )


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_follows_torchs_on_matrices_and_adamw_elsewhere(shape):
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(size)) for size in (shape, (5,))]
    theirs, start = copy.deepcopy(ours), ours[0].clone()
    optimizers = [
        OPTIMIZERS["muon"](ours, 0.01, 0.1),
        torch.optim.Muon(theirs[:1], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1:], 0.01, weight_decay=0.1),
    ]
    optimizers[0].hidden = {ours[0]}
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            b.grad = torch.randn_like(b)
            a.grad = b.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - theirs[0]).norm() < 0.03 * (theirs[0] - start).norm()
    torch.testing.assert_close(ours[1], theirs[1])


def left_to_adamw(module, inputs):
    hidden = hidden_matrices(module, inputs)
    return {n for n, x in module.named_parameters() if x.ndim == 2 and x not in hidden}


@pytest.mark.parametrize(
    ("name", "input_layers"),
    [
        ("particlenet", ["blocks.0.linears.0", "blocks.0.shortcut.0"]),
        ("part", ["embedding.0.1", "pair_embedding.linears.0"]),
        ("pfn", ["phi.0"]),
        ("efn", ["phi.0"]),
        ("pcnn", []),
        ("lorentznet", ["embedding", "blocks.0.invariants", "blocks.1.invariants"]),
        ("jedinet", ["own", "other", "direct"]),
        ("lgatr_slim", ["embedding.vectors", "embedding.scalars"]),
    ],
)
def test_input_and_output_layers_are_not_hidden(name, input_layers, X, y):
    tagger = make_tagger(name).fit(X[:40], y[:40])
    batch = batch_of(tagger[-1], tagger[:-1].transform(X[:2]) if len(tagger) > 1 else X[:2])
    expected = {"output.weight", *(f"backbone.{layer}.weight" for layer in input_layers)}
    assert left_to_adamw(tagger[-1].module_, batch) == expected


class TwoCollections(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(32, 32)  # the order of definition says nothing
        self.tracks, self.vertices = nn.Linear(32, 32), nn.Conv1d(32, 32, 1)
        self.kinds, self.token = nn.Embedding(32, 32), nn.Parameter(torch.ones(1, 32))
        self.after_vertices = nn.Linear(32, 32)
        self.attention = nn.ModuleDict({"output": nn.Linear(32, 32)})
        self.output = nn.Linear(32, 32)
        head = {"hidden": nn.Linear(32, 32), "output": nn.Linear(32, 32)}
        self.heads = nn.ModuleDict({"pt": nn.ModuleDict(head)})

    def forward(self, x):
        vertices = self.after_vertices(self.vertices(x.T).T)
        rows = [self.tracks(x), vertices, self.mix(self.kinds(x.argmax(1))), self.token]
        h = self.attention.output(torch.cat(rows))
        return {"class": self.output(h), "pt": self.heads.pt.output(self.heads.pt.hidden(h))}


def test_roles_are_found_in_a_network_whose_matrices_all_have_one_shape():
    layers = ("tracks", "kinds", "output", "heads.pt.output")
    expected = {"token", *(f"{layer}.weight" for layer in layers)}
    assert left_to_adamw(TwoCollections(), torch.ones(3, 32)) == expected


class MuonsShare(Callback):
    def on_epoch_end(self, net, **kwargs):
        states = {n: net.optimizer_.state[x] for n, x in net.module_.named_parameters()}
        self.names_ = {name for name, state in states.items() if "momentum" in state}


def test_muon_leaves_many_classes_and_features_to_adamw(X):
    tagger = make_tagger("pfn", optimizer="muon", callbacks=[("share", MuonsShare())])
    tagger.set_params(features__features={f"f{i}": lambda p: p.eta for i in range(16)})
    tagger.set_params(net__validation_fraction=None).fit(X[:64], np.arange(64) % 16)
    names = dict(tagger[-1].net_.callbacks_)["share"].names_
    assert names == {"backbone.phi.1.weight", "hidden.0.0.weight"}


def test_the_papers_recipe_is_one_word_and_gives_way_to_what_is_set(X, y):
    tagger = make_tagger("part_plain", recipe="paper", max_epochs=2, weight_decay=0.5)
    net = tagger.fit(X[:100], y[:100])[-1].net_
    assert type(net.optimizer_).__name__ == "Ranger"
    assert (net.lr, net.batch_size, net.max_epochs) == (1e-3, 512, 2)
    assert net.optimizer_.defaults["weight_decay"] == 0.5
    assert net.history[0, "batches", 0, "lr"] == 1e-3  # flat at first, with no warm-up
