"""What is particular to users' own networks. The contract tests cover the rest."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torch import nn

import skjet
from skjet.nn import Backbone, Encoding, Linear, ops
from tests.classifiers.taggers import PackedNet, PaddedNet, make_tagger
from tests.helpers import truncated, weights_of


def tagger_of(module, **params):
    net = skjet.ModuleClassifier(module, **{"max_epochs": 1, "random_state": 0} | params)
    return make_pipeline(skjet.JetConstituentFeaturizer(max_particles=24), net)


class Pooling(nn.Module):
    def __init__(self, n_features, pool):
        super().__init__()
        self.layer, self.pool = nn.Linear(n_features, 4), pool
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, features, mask):
        return self.pool(self, self.layer(features), mask[..., None])


def masked_mean(self, x, mask):
    return (x * mask).sum(1) / mask.sum(1)


class Leaky(PackedNet):
    def forward(self, batch):
        x = self.embed(batch)
        return Encoding(ops.segment_sum(x - x.mean(0), batch.packing))


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (lambda self, x, mask: x.mean(1), "depends on the padding"),
        (lambda self, x, m: masked_mean(self, x, m) + self.gain * x.sum(1), "on the padding"),
        (lambda self, x, m: (y := masked_mean(self, x, m)) - y.mean(0), "other jets in its batch"),
        (lambda self, x, m: nn.functional.dropout(masked_mean(self, x, m)), "depends on chance"),
        (lambda self, x, mask: (-x).amax(1), "on the padding"),
        (lambda self, x, mask: x, r"shape \(jets, width\)"),
    ],
)
def test_a_module_whose_scores_would_mislead_is_refused(X, y, pool, message):
    with pytest.raises(ValueError, match=message):
        tagger_of(Pooling, module__pool=pool).fit(X, y)


class Hiding(nn.Module):
    """Its fault does not show until it has been trained, or saved."""

    def __init__(self, n_features, fault):
        super().__init__()
        self.fault, self.norm = fault, nn.BatchNorm1d(n_features, affine=False)
        self.gain, self.unsaved = nn.Parameter(torch.tensor(1e-5)), torch.randn(n_features)

    def forward(self, x, mask):
        if self.fault == "gain":
            return x.sum(1) + self.gain * x.shape[1]
        return self.norm(x.mT).sum(2) if self.fault == "norm" else x.sum(1) * self.unsaved


@pytest.mark.parametrize(
    ("fault", "message"), [("gain", "padding"), ("norm", "padding"), ("unsaved", "register_buffer")]
)
def test_a_fault_that_would_show_only_later_is_refused(X, y, fault, message):
    with pytest.raises(ValueError, match=message):
        tagger_of(Hiding, module__fault=fault).fit(X, y)


def test_a_backbone_that_mixes_jets_is_refused(X, y):
    with pytest.raises(ValueError, match="Leaky.* other jets in its batch"):
        tagger_of(Leaky).fit(X, y)


def test_a_masked_mean_is_accepted_and_survives_empty_jets(X, y):
    tagger = tagger_of(Pooling, module__pool=masked_mean).fit(truncated(X, np.arange(96) % 9), y)
    assert np.isfinite(tagger.predict_proba(truncated(X, [0, 3]))).all()


def test_a_batch_norm_in_a_padded_module_sees_the_whole_batch(sample):
    class Counting(PaddedNet):
        def forward(self, features, mask):
            sizes.extend([len(mask)] * self.training)
            return super().forward(features, mask)

    sizes = []
    tagger = tagger_of(Counting, batch_size=200, validation_fraction=None)
    tagger[0].max_particles = None
    tagger.fit(sample[0][:400], sample[1][:400])
    assert sizes == [200, 200]


def test_the_modules_parameters_are_the_estimators(X, y):
    tagger = tagger_of(PaddedNet, module__width=5)
    assert clone(tagger).fit(X, y).transform(X).shape == (96, 5)
    search = GridSearchCV(tagger_of(PaddedNet), {"moduleclassifier__module__width": [3]}, cv=2)
    assert search.fit(X, y).transform(X).shape == (96, 3)
    assert "module__width=5" in repr(tagger[-1])
    with pytest.raises(ValueError, match="which has module__width=3"):
        tagger.set_params(moduleclassifier__pretrained=search).fit(X, y)


def test_only_a_trusted_class_is_built(X, y, tmp_path):
    source = make_tagger("padded_module").fit(X, y)
    skjet.save(source, path := tmp_path / "model")
    for trusted in ([], [PackedNet]):
        with pytest.raises(ValueError, match=r"trusted=\[PaddedNet\]"):
            skjet.load(path, trusted=trusted)
    tuned = make_tagger("padded_module", pretrained=path, lr=0).fit(X, y)
    np.testing.assert_array_equal(weights_of(tuned[-1]), weights_of(source[-1]))
    with pytest.raises(ValueError, match="which has module='PaddedNet'"):
        make_tagger("packed_module", pretrained=path).fit(X, y)


def test_an_instance_is_refused_with_the_cure(X, y):
    with pytest.raises(TypeError, match="must be a class.*module=PaddedNet"):
        tagger_of(PaddedNet(7)).fit(X, y)


def test_a_backbone_gets_the_inputs_that_it_names(X, y):
    class Mass(Backbone):
        inputs, width = ("p4",), 1

        def __init__(self, n_features):
            super().__init__()
            self.unused = Linear(1, 1)

        def forward(self, batch):
            px, py, pz, energy = ops.segment_sum(batch.p4(), batch.packing).T
            return Encoding((energy**2 - px**2 - py**2 - pz**2).sqrt().float()[:, None])

    net = skjet.ModuleClassifier(Mass, max_epochs=1).fit(X, y)
    np.testing.assert_allclose(net.transform(X)[:, 0], skjet.jet_variable(X, "mass"), rtol=1e-5)
