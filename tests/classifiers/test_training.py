import signal

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, LRScheduler

from skjet import JetConstituentFeaturizer, ParticleNetClassifier, StopTraining
from skjet._training.trainer import auto_batch_size
from tests.helpers import tiny_tagger, weights_of


class OnEpochEnd(Callback):
    def __init__(self, action):
        self.action = action

    def on_epoch_end(self, net, **kwargs):
        self.action(net, **kwargs)


def signal_probability(X, y, weight=None, **params):
    """On copies of one jet, the best prediction is the weighted share of signal."""
    same = X[np.zeros(len(y), int)]
    tagger = tiny_tagger(max_epochs=150, lr=0.05, dropout=0, validation_fraction=None, **params)
    return tagger.fit(same, y, net__sample_weight=weight).predict_proba(same[:1])[0, 1]


@pytest.mark.parametrize(
    ("weight", "class_weight", "expected"),
    [
        (None, None, 1 / 4),
        ([1e-9, 1e-9, 1e-9, 9e-9], None, 3 / 4),
        ([2, 1, -2, 1], None, 1 / 2),
        (None, {1: 2}, 2 / 5),
        ([1, 5, 1, 2], "balanced", 1 / 2),
    ],
)
def test_weights_set_the_learned_prior(X, weight, class_weight, expected):
    found = signal_probability(X, [0, 0, 0, 1], weight, class_weight=class_weight)
    assert found == pytest.approx(expected, abs=0.02)


def test_jets_of_zero_weight_are_as_good_as_absent(X, y):
    weighted = tiny_tagger().fit(X, y, net__sample_weight=np.arange(96) < 64)
    absent = tiny_tagger().fit(X[:64], y[:64])
    np.testing.assert_array_equal(weights_of(weighted[-1]), weights_of(absent[-1]))


@pytest.mark.parametrize(
    "labels",
    [
        lambda y: y == 1,
        ak.Array,
        lambda y: pd.Series(y).astype("category"),
        lambda y: ak.Array(np.array(["QCD", "top"])[y]),
        lambda y: 2.0 * y - 1,
    ],
)
def test_the_type_of_the_labels_does_not_matter(X, y, labels):
    found = tiny_tagger().fit(X, labels(y)).predict_proba(X)
    np.testing.assert_array_equal(found, tiny_tagger().fit(X, y).predict_proba(X))


def test_the_best_epoch_is_restored_and_patience_stops(X, y):
    # With the validation labels inverted, learning makes the validation loss worse.
    tagger = tiny_tagger(max_epochs=40, lr=0.02, patience=3, schedule="constant")
    tagger.fit(X, y, net__X_val=tagger[0].transform(X), net__y_val=1 - y)
    losses = tagger[-1].history_[:, "valid_loss"]
    assert np.argmin(losses) + 1 == len(losses) - 3 < 37
    assert np.argmin(losses) < (kept := tagger[-1].best_epoch_) < len(losses)
    assert log_loss(1 - y, tagger.predict_proba(X)) == pytest.approx(losses[kept - 1], rel=1e-5)


def test_a_routed_validation_set_is_transformed_and_a_raw_one_refused(X, y):
    with pytest.raises(ValueError, match="X_val has no per-particle features.*transform_input"):
        tiny_tagger()[-1].fit(tiny_tagger()[0].transform(X), y, X_val=X, y_val=y)
    with sklearn.config_context(enable_metadata_routing=True):
        tagger = tiny_tagger().set_params(transform_input=["X_val"])
        tagger.fit(X, y, X_val=X[:10], y_val=y[:10], sample_weight=np.ones(96))
    assert sum(tagger[-1].history_[-1, "batches", :, "valid_batch_size"]) == 10
    assert sum(tagger[-1].history_[-1, "batches", :, "train_batch_size"]) == 96


def test_the_split_is_stratified_and_survives_warm_starts(X, y):
    seen = []
    record = OnEpochEnd(lambda net, dataset_train, dataset_valid: seen.append(dataset_valid.X.rows))
    tagger = tiny_tagger(
        warm_start=True, validation_fraction=0.25, random_state=None, callbacks=[record]
    )
    tagger.fit(X, y).fit(X, y)
    assert tagger[-1].history_[:, "epoch"] == [1, 2, 3, 4]
    np.testing.assert_array_equal(seen[0], seen[-1])
    assert np.bincount(y[seen[0]]).tolist() == np.round(np.bincount(y) / 4).tolist()


def test_warm_start_continues_from_the_weights(X, y):
    tagger = tiny_tagger(warm_start=True).fit(X, y)
    before = tagger[-1].module_.output.weight.clone()
    assert torch.equal(tagger.set_params(net__lr=0).fit(X, y)[-1].module_.output.weight, before)
    with pytest.raises(ValueError, match="fitted network, which has k=4"):
        tagger.set_params(net__k=5).fit(X, y)


def test_the_schedule_is_the_papers_scaled_to_max_epochs(X, y):
    tagger = tiny_tagger(recipe="paper", lr=3e-3, max_epochs=10, batch_size=96).fit(X, y)
    rates = np.ravel(tagger[-1].history_[:, "batches", :, "lr"])
    np.testing.assert_allclose(rates[[0, 2, 4, 8, 9]], [3e-4, 1.65e-3, 3e-3, 3e-4, 1.5025e-4])


def test_the_automatic_batch_size_grows_to_the_papers():
    sizes = (
        auto_batch_size(n, ParticleNetClassifier._paper.batch_size, False)
        for n in (2_000, 20_000, 2_000_000)
    )
    assert list(sizes) == [32, 200, 384]


def test_ctrl_c_stops_a_grid_search(X, y):
    epochs = []
    interrupt = OnEpochEnd(lambda net, **_: (epochs.append(1), signal.raise_signal(signal.SIGINT)))
    search = GridSearchCV(tiny_tagger(callbacks=[interrupt]), {"net__k": [2, 3]})
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            search.fit(X, y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(epochs) == 1


def test_callbacks_can_score_schedule_and_stop(X, y):
    def stop(net, **_):
        raise StopTraining

    assert len(tiny_tagger(callbacks=[OnEpochEnd(stop)]).fit(X, y)[-1].history_) == 1
    callbacks = [
        EpochScoring("roc_auc", lower_is_better=False),
        ("steps", LRScheduler("StepLR", step_size=1, gamma=0.5)),
        EarlyStopping(patience=2, threshold=0.9),
    ]
    tagger = tiny_tagger(max_epochs=9, lr=0.004, callbacks=callbacks).fit(X, y)
    assert tagger[-1].history_[:, "event_lr"] == [0.004, 0.002, 0.001]
    assert 0 < tagger[-1].history_[-1, "roc_auc"] <= 1
    with pytest.raises(ValueError, match="schedule='constant'"):
        tiny_tagger(schedule="cosine", callbacks=callbacks).fit(X, y)


def test_a_non_finite_loss_is_an_error_and_leaves_no_model(X, y):
    tagger = tiny_tagger(lr=1e30, optimizer=torch.optim.SGD)
    with pytest.raises(FloatingPointError, match="Lower lr"):
        tagger.fit(X, y)
    with pytest.raises(NotFittedError):
        tagger.predict(X)


def test_fit_leaves_the_global_random_state_alone(X, y):
    before = torch.get_rng_state()
    tiny_tagger().fit(X, y)
    assert torch.equal(torch.get_rng_state(), before)


def test_progress_is_shown_on_request_only(X, y, capsys):
    tiny_tagger().fit(X, y)
    assert capsys.readouterr() == ("", "")
    tiny_tagger(verbose=1).fit(X, y)
    assert "6/6" in capsys.readouterr().err


def test_other_features_than_in_fit_are_refused(X, y):
    net = tiny_tagger().fit(X, y)[-1]
    with pytest.raises(ValueError, match="Add JetConstituentFeaturizer"):
        net.predict(X)
    with pytest.raises(ValueError, match="scaled differently"):
        net.predict(JetConstituentFeaturizer(scaling=None).transform(X))
    with pytest.raises(ValueError, match="was trained on"):
        net.predict(JetConstituentFeaturizer("kinpid").transform(X))


@pytest.mark.parametrize(
    ("labels", "weight", "params", "message"),
    [
        ([0, 1, 0], None, {}, "X has 4 jets but y has 3"),
        ([1, 1, 1, 1], None, {}, "only one class"),
        ([0, 1, np.nan, 1], None, {}, "y is NaN.* jet 2"),
        (["a", "b", None, "a"], None, {}, "None for jet 2"),
        (np.eye(4), None, {}, "argmax"),
        ([0, 1, 0, 1], [1, 1, np.inf, 1], {}, "sample_weight is NaN or inf for jet 2"),
        ([0, 1, 0, 1], [1, 1, 1], {}, "sample_weight has shape"),
        ([0, 1, 0, 1], [1, 1, 1, -2], {}, "class 1 sum to -1"),
        ([0, 1, 0, 1], None, {"class_weight": {"top": 2}}, "class_weight must map"),
        ([0, 1, 0, 1], None, {"k": (1, 2, 3)}, "one for each block"),
        ([0, 1, 0, 1], None, {"channels": (8, 0)}, "positive integers"),
        ([0, 1, 0, 1], None, {"device": "cuda:99"}, "device='auto' or 'cpu'"),
        ([0, 1, 0, 1], None, {"patience": 2, "validation_fraction": None}, "needs validation"),
    ],
)
def test_bad_arguments_are_named(X, labels, weight, params, message):
    with pytest.raises(ValueError, match=message):
        tiny_tagger(**params).fit(X[:4], labels, net__sample_weight=weight)


def test_a_warm_start_that_only_does_harm_keeps_its_starting_point(X, y):
    tagger = tiny_tagger(warm_start=True).fit(X, y)
    before, epoch = tagger.predict_proba(X), tagger[-1].best_epoch_
    tagger.set_params(net__lr=5.0, net__schedule="constant").fit(X, y)
    np.testing.assert_array_equal(tagger.predict_proba(X), before)
    assert tagger[-1].best_epoch_ == epoch


def test_a_users_early_stopping_may_choose_the_epoch(X, y):
    tagger = tiny_tagger(max_epochs=6, callbacks=[EarlyStopping(threshold=0.9, load_best=True)])
    tagger.fit(X, y, net__X_val=tagger[0].transform(X), net__y_val=y)
    assert tagger[-1].best_epoch_ == 1
    assert log_loss(y, tagger.predict_proba(X)) == pytest.approx(
        tagger[-1].history_[0, "valid_loss"]
    )
