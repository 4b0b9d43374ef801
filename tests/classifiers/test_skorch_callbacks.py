import json
import pickle
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from skorch.callbacks import BatchScoring, EpochScoring, MlflowLogger, TensorBoard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from skjet.io import open_jets
from tests.classifiers.taggers import make_tagger
from tests.helpers import weights_of


@pytest.mark.parametrize("streamed", [False, True])
def test_uncached_scores_are_those_of_the_epochs_final_weights(streamed, X, y, tmp_path):
    if streamed:
        ak.to_parquet(
            ak.zip(
                {f"part_{k}": X.constituents[k] for k in ("px", "py", "pz", "E")}, depth_limit=1
            ),
            tmp_path / "jets.parquet",
        )
        X = open_jets(tmp_path / "jets.parquet", buffer_size=32)[0]
    order = np.random.default_rng(0).permutation(len(y))
    train, valid = order[:80], order[80:130]
    callbacks = [
        EpochScoring("neg_log_loss", name="valid", use_caching=False),
        EpochScoring("neg_log_loss", name="train", use_caching=False, on_train=True),
        BatchScoring("accuracy", name="accuracy", use_caching=False),
        BatchScoring("accuracy", name="batch", use_caching=False, on_train=True),
    ]
    features, net = make_tagger("particlenet", callbacks=callbacks, lr=0.05)
    X = features.fit_transform(X)
    net.fit(X[train], y[train], X_val=X[valid], y_val=y[valid])
    for name, rows in {"train": train, "valid": valid}.items():
        expected = -log_loss(y[rows], net.predict_proba(X[rows]))
        assert net.history_[-1, name] == pytest.approx(expected, abs=1e-6)
    assert net.history_[-1, "accuracy"] == pytest.approx(net.score(X[valid], y[valid]))
    scored = weights_of(net)
    net.set_params(callbacks=None).fit(X[train], y[train], X_val=X[valid], y_val=y[valid])
    np.testing.assert_array_equal(scored, weights_of(net))


def test_uncached_scores_of_held_out_jets_match_the_validation_loss(X, y):
    callbacks = [EpochScoring("neg_log_loss", use_caching=False)]
    history = make_tagger("pfn", callbacks=callbacks, max_epochs=2).fit(X, y)[-1].history_
    assert history[:, "neg_log_loss"] == pytest.approx(-np.array(history[:, "valid_loss"]))


def logged(folder):
    files = [EventAccumulator(str(path)).Reload() for path in folder.iterdir()]
    tag = "Loss/valid_loss"
    return sorted(e.value for f in files if tag in f.Tags()["scalars"] for e in f.Scalars(tag))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_tensorboard_gets_every_epoch_of_every_fold(n_jobs, X, y, tmp_path):
    with SummaryWriter(tmp_path) as writer:
        callbacks = [("board", TensorBoard(writer, close_after_train=False))]
        tagger = make_tagger("pfn", callbacks=callbacks, max_epochs=2)
        folds = cross_validate(tagger, X, y, cv=2, n_jobs=n_jobs, return_estimator=True)
    losses = [loss for fold in folds["estimator"] for loss in fold[-1].history_[:, "valid_loss"]]
    assert logged(tmp_path) == pytest.approx(sorted(losses))


def test_a_search_logs_its_refit_too_and_can_be_pickled(X, y, tmp_path):
    with SummaryWriter(tmp_path) as writer:
        tagger = make_tagger("pfn", callbacks=[TensorBoard(writer)])
        search = GridSearchCV(tagger, {"net__lr": [0.1, 0.01]}, cv=2).fit(X, y)
    assert len(logged(tmp_path)) == 2 * 2 + 1
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(best.predict_proba(X), search.predict_proba(X))


def test_a_fit_resumes_with_another_writer(X, y, tmp_path):
    for run in ("first", "second"):
        callbacks = [TensorBoard(SummaryWriter(tmp_path / run))]
        make_tagger("pfn", callbacks=callbacks, checkpoint_dir=tmp_path / "fits").fit(X, y)
    assert [len(logged(tmp_path / run)) for run in ("first", "second")] == [1, 0]


class MlflowClient:
    def __init__(self):
        self.steps, self.histories = [], []

    def log_metric(self, run_id, key, value, step):
        if key == "valid_loss":
            self.steps.append(step)

    def log_artifact(self, run_id, path):
        if path.suffix == ".json":
            self.histories.append(json.loads(path.read_text()))

    def set_terminated(self, run_id):
        pass


def test_mlflows_client_gets_every_fold(X, y):
    client, run = MlflowClient(), SimpleNamespace(info=SimpleNamespace(run_id="run"))
    tagger = make_tagger("pfn", callbacks=[MlflowLogger(run, client)], max_epochs=2)
    cross_val_score(tagger, X, y, cv=2, error_score="raise")
    assert client.steps == [1, 2, 1, 2]
    assert [len(history) for history in client.histories] == [2, 2]
