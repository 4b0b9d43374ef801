"""Augmented fits repeat, resume, stream and are saved."""

from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import skjet
from skjet._training.net import TaggerNet
from skjet.augment import ParticleDropout, Rotation, Smearing
from skjet.io import open_jets
from tests.augment.batches import Turn, training_batches
from tests.classifiers.taggers import make_tagger
from tests.helpers import weights_of

ALL = [Rotation(), "reflection", ParticleDropout(0.2, until=0.6), Smearing()]


def streamed(count):
    X, y = open_jets(skjet.datasets.top_sample_path(), buffer_size=64)
    return X[:count], y[:count]


@pytest.mark.parametrize("from_files", [False, True])
def test_a_fit_resumes_to_the_same_weights(from_files, X, y, tmp_path, monkeypatch):
    jets, train_step = streamed(192) if from_files else (X, y), TaggerNet.train_step
    model = make_tagger("pfn", augment=ALL, max_epochs=2, batch_size=16, validation_fraction=None)
    expected, steps = weights_of(clone(model).fit(*jets)[-1]), []

    def interrupted(net, batch):
        steps.append(net.steps_done)
        if len(steps) == 8:
            raise KeyboardInterrupt
        return train_step(net, batch)

    monkeypatch.setattr("skjet._training.net.SECONDS_BETWEEN_SAVES", 0)
    model.set_params(net__checkpoint_dir=tmp_path)
    with mock.patch.object(TaggerNet, "train_step", interrupted):
        with pytest.raises(KeyboardInterrupt):
            model.fit(*jets)
        np.testing.assert_array_equal(weights_of(model.fit(*jets)[-1]), expected)
    assert steps[8] == (4 if from_files else 6)


@pytest.mark.parametrize("name", ["particlenet", "efn"])
def test_jets_from_files_move_as_those_in_memory(name):
    def total(jets):
        batches = training_batches(make_tagger(name, augment=[Turn(until=1)]), *jets)
        parts = [batch.inputs["pz" if name == "efn" else "features"] for batch in batches]
        return sum(part.double().square().sum(0) for part in parts)

    X, y = skjet.datasets.load_top_sample(return_X_y=True)
    np.testing.assert_allclose(total(streamed(192)), total((X[:192], y[:192])), rtol=1e-6)


def test_the_model_file_keeps_the_parameter_and_the_record(X, y, tmp_path):
    model = make_tagger("pfn", augment=[ParticleDropout(0.2, invariant=["a"]), Turn()]).fit(X, y)
    skjet.save(model, path := tmp_path / "model.skjet")
    with pytest.raises(ValueError, match=r"trusted=\[Turn\]"):
        skjet.load(path)
    net = skjet.load(path, trusted=[Turn])[-1]
    assert (net.augment[0].rate, type(net.augment[1])) == (0.2, Turn)
    assert net.augmentation_.applied == [
        "ParticleDropout(collection='constituents', invariant=['a'], rate=0.2, until=0.75)",
        "Turn(until=0.75)",
    ]
    make_tagger("pfn", pretrained=path).fit(X, y)
    with pytest.raises(TypeError, match="augment=None"):
        skjet.save(model.set_params(net__augment=[print]), path)
