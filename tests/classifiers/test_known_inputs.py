"""A fitted model knows the scale, the axis and the events of its jets."""

import awkward as ak
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback

import skjet
from skjet._jets.splitting import hold_out
from skjet.io import from_events, open_jets
from skjet.pretrained import from_weaver
from tests.classifiers.taggers import make_tagger
from tests.helpers import data_file, tiny_tagger


def scaled(X, factor):
    return ak.zip({name: X.constituents[name] * factor for name in ("px", "py", "pz", "E")})


def published(X, y):
    return from_weaver(data_file("public/ParticleNet_kin.pt"), "kin", k=16)


MODELS = {
    "with a featurizer": lambda X, y: tiny_tagger().fit(X, y),
    "without": lambda X, y: make_tagger("efn").fit(X, y),
    "table": lambda X, y: make_pipeline(skjet.JetObservables(["mass"]), LogisticRegression()).fit(
        X, y
    ),
    "published": published,
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_other_units_are_refused_but_other_jets_are_not(make, X, y, tmp_path):
    model = make(X, y)
    if hasattr(model[-1], "module_"):
        skjet.save(model, tmp_path / "model")
        model = skjet.load(tmp_path / "model")
    for gev in (30, 2500):
        assert np.ptp(model.predict_proba(scaled(X[:8], gev / 600))[:, 1]) > 0
    mixed = ak.concatenate([scaled(X, 1), scaled(X[:30], 1e-3)])
    for jets, unit in ((scaled(X, 50), "MeV"), (scaled(X[:1], 1e-3), "TeV"), (mixed, "TeV")):
        with pytest.raises(ValueError, match=f"momentum_unit='{unit}'"):
            model.predict_proba(jets)
    cured = skjet.as_jets(scaled(X[:8], 1e-3), momentum_unit="TeV")
    np.testing.assert_allclose(model.predict_proba(cured), model.predict_proba(X[:8]), atol=2e-2)


def test_a_file_in_other_units_is_refused_in_prediction_and_in_fine_tuning(X, y, tmp_path):
    model = tiny_tagger().fit(X, y)
    ak.to_parquet(skjet.as_jets(scaled(X, 1e-3)), tmp_path / "jets")
    files, _ = open_jets(tmp_path / "jets", buffer_size=32)
    for use in (model.predict, lambda jets: tiny_tagger(pretrained=model).fit(jets, y)):
        with pytest.raises(ValueError, match="TeV"):
            use(files)


def with_axis(X):
    X = X[:]
    for name in ("px", "py", "pz"):
        X[f"jet_{name}"] = 1.3 * ak.sum(X.constituents[name], axis=1)
    return X


@pytest.mark.parametrize("make", [MODELS["with a featurizer"], published])
def test_a_failed_refit_cannot_change_the_scores(make, X, y, tmp_path):
    model = make(jets := with_axis(X), y)
    with pytest.raises(ValueError, match="labels"):
        model.fit(X, y[:5])
    with pytest.raises(ValueError, match="measured from the constituents' sum.*fit that failed"):
        model.predict_proba(jets)


def test_a_transformer_whose_fit_fails_stays_as_it_was(X):
    featurizer = skjet.JetConstituentFeaturizer("kinpid").fit(jets := with_axis(X))
    expected = featurizer.transform(jets).constituents.features
    with pytest.raises(ValueError, match="pdgId"):
        featurizer.fit_transform(scaled(X, 1))
    assert ak.array_equal(featurizer.transform(jets).constituents.features, expected)


def test_truncated_jets_that_lost_their_sum_have_no_mass(X):
    cut = skjet.JetConstituentFeaturizer(max_particles=3).transform(X)
    np.testing.assert_array_equal(skjet.jet_variable(cut, "mass"), skjet.jet_variable(X, "mass"))
    with pytest.raises(ValueError, match="untruncated_p4"):
        skjet.jet_variable(cut.constituents, "mass")


class Rows(Callback):
    def initialize(self):
        self.rows_ = {True: set(), False: set()}
        return self

    def on_batch_end(self, net, batch, training, **kwargs):
        self.rows_[training] |= set(batch[0].rows // 3)


def test_the_jets_of_an_event_stay_on_one_side_of_the_validation_split(X, y):
    jets = from_events(ak.unflatten(X.constituents, 3))
    net = tiny_tagger(callbacks=[("rows", Rows())], validation_fraction=0.25).fit(jets, y)[-1]
    events = dict(net.net_.callbacks_)["rows"].rows_
    assert not events[True] & events[False]
    assert (len(events[True]), len(events[False])) == (24, 8)


def test_working_points_are_set_on_events_that_were_not_trained_on(X, y):
    seen = []

    def event(jets):
        seen.append(set(jets.event_index.tolist()))
        return np.asarray(jets.event_index)

    tagger = tiny_tagger(validation_fraction=None)
    points = skjet.WorkingPointClassifier(tagger, 0.4, variables=event, bins=1, holdout=0.5)
    points.set_params(random_state=0).fit(from_events(ak.unflatten(X.constituents, 3)), y)
    trained = sum(points.estimator_[-1].history_[-1, "batches", :, "train_batch_size"])
    assert trained == 96 - 3 * len(seen[-1])


def test_a_rare_class_keeps_an_event_to_train_on():
    strata, events = np.array([0, 1, 0, 0, 0, 0]), np.array([0, 0, 1, 1, 2, 2])
    for seed in range(10):
        kept, held = hold_out(np.arange(6), strata, events, 0.67, seed)
        assert 1 in kept
        assert len(held) in (2, 4)


@pytest.mark.parametrize(("factor", "unit"), [(1e3, "MeV"), (1e-3, "TeV")])
def test_a_few_jets_in_other_units_are_refused(X, y, factor, unit):
    model = MODELS["table"](soft := scaled(X, 1 / 20), y)
    mixed = ak.concatenate([soft[:93], scaled(X[93:], factor / 20)])
    with pytest.raises(ValueError, match=f"jet 93 has.*{unit}"):
        model.predict_proba(mixed)
    with pytest.raises(ValueError, match=f"different units.*{unit}"):
        tiny_tagger().fit(ak.concatenate([soft[:48], scaled(X[48:], factor / 20)]), y)


def test_a_wide_spectrum_and_a_few_soft_jets_are_accepted(X, y):
    pt = ak.sum(np.hypot(X.constituents.px, X.constituents.py), axis=1)
    wide = scaled(X, np.geomspace(15, 6000, len(X)) / pt)
    soft = scaled(X[:3], 1.0)[:, :2]
    soft = scaled(skjet.as_jets(soft), 1.5 / ak.sum(np.hypot(soft.px, soft.py), axis=1))
    jets = ak.concatenate([wide[:-3], soft])
    for training in (X, jets):
        assert np.ptp(MODELS["table"](training, y).predict_proba(jets)[:, 1]) > 0
