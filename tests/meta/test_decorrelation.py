import numpy as np
import pytest
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import skjet
from skjet.metrics import make_auc_scorer, make_sculpting_scorer
from skjet.tasks._penalties import distance_correlation
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.meta.toys import table


@pytest.fixture(scope="module")
def frozen():
    model = LogisticRegression().fit(*table(100))
    model.coef_, model.intercept_ = np.array([[1.0, 0, 0]]), np.zeros(1)
    return FrozenEstimator(model)


def test_ddt_finds_the_true_quantile_and_flattens_the_mistag_rate(frozen):
    ddt = skjet.DDTClassifier(frozen, 0.05).fit(*table(200_000))
    X, y = table(200_000, 1)
    background = X[y == 0]
    truth = 1.645 + background.mass / 60 + background.pt / 500
    assert np.median(np.abs(ddt.shift(background) - truth)) < 0.07
    passed = ddt.predict(background)
    for column in ("mass", "pt"):
        quartile = (background[column].rank(pct=True) * 3.999).astype(int)
        assert np.bincount(quartile, passed) / np.bincount(quartile) == pytest.approx(
            0.05, abs=0.008
        )
    sculpting = make_sculpting_scorer()
    assert -sculpting(ddt, X, y) < 0.003 < 0.1 < -sculpting(frozen, X, y)
    np.testing.assert_allclose(
        ddt.predict_proba(X)[:, 1], 1 / (1 + np.exp(-ddt.decision_function(X)))
    )


def test_ddt_with_integer_weights_equals_repeated_jets(frozen):
    X, y = table(6000)
    w, ddt = np.arange(6000) % 3, skjet.DDTClassifier(frozen, 0.1, bins=(4, 2))
    expected = ddt.fit(X.loc[X.index.repeat(w)], y.repeat(w)).shift(X)
    np.testing.assert_allclose(ddt.fit(X, y, w).shift(X), expected)


def test_ddt_among_several_classes():
    X, y = table(60_000)
    y = np.where(y, "top", np.where(X.index % 2, "QCD", "W"))
    ddt = skjet.DDTClassifier(
        LogisticRegression(max_iter=500), 0.1, signal="top", background="QCD", random_state=0
    )
    p = ddt.fit(X, y).predict_proba(heavy := X[(y == "QCD") & (X.mass > 100)])
    assert np.mean(p[:, 2] > p[:, 0]) == pytest.approx(0.1, abs=0.03)
    assert len(heavy) > 1000


def test_distance_correlation_against_its_definition_by_moments():
    def covariance(a, b):
        A, B = (np.abs(x[:, None] - x) for x in (a, b))
        return (A * B).mean() + A.mean() * B.mean() - 2 * (A.mean(1) * B.mean(1)).mean()

    rng = np.random.default_rng(0)
    a, w = rng.normal(size=60), rng.integers(3, size=60)
    b = a**2 + rng.normal(size=60)
    x, z = a.repeat(w), b.repeat(w)
    found = distance_correlation(*map(torch.tensor, (a[:, None], b[:, None], w / 1)))
    assert found.item() == pytest.approx(
        covariance(x, z) / np.sqrt(covariance(x, x) * covariance(z, z))
    )


@pytest.mark.parametrize("weight", [[0.0, 0, 0], [1.0, 0, 0], [1.0, 1, 1]])
def test_a_batch_without_variety_gives_no_penalty_and_no_nan(weight):
    a = torch.ones(3, 2, requires_grad=True)
    penalty = distance_correlation(a, torch.arange(3.0)[:, None], torch.tensor(weight))
    penalty.backward()
    assert penalty == 0
    assert a.grad.isfinite().all()


def test_disco_trades_rejection_for_less_sculpting(sample):
    X, y = sample
    tagger = make_tagger("particlenet_lite", max_epochs=8, lr=0.02)
    results = []
    for strength in (0, 2):
        model = skjet.DisCoClassifier(tagger, strength).fit(X[:3000], y[:3000])
        scorers = make_auc_scorer(), make_sculpting_scorer(mistag_rate=0.3)
        results.append([abs(scorer(model, X[3000:], y[3000:])) for scorer in scorers])
    (plain_auc, plain_sculpting), (auc, sculpting) = results
    assert sculpting < plain_sculpting / 3
    assert 0.6 < auc < plain_auc


@pytest.mark.parametrize("name", TAGGERS)
def test_disco_works_with_every_tagger(X, y, name, device):
    fits = [skjet.DisCoClassifier(make_tagger(name, device), s).fit(X, y) for s in (0, 100)]
    losses = [fit.estimator_[-1].history_[-1] for fit in fits]
    assert all(losses[1][key] > losses[0][key] for key in ("train_loss", "valid_loss"))


def test_disco_needs_a_network():
    with pytest.raises(TypeError, match="DDTClassifier"):
        skjet.DisCoClassifier(LogisticRegression()).fit(*table(100))


def test_ddt_keeps_its_rate_where_the_score_rises_steeply_within_a_bin(frozen):
    (X, y), (new, y_new) = table(10_000), table(100_000, 1)
    for jets in (X, new):
        jets["score"] += jets.mass / 5
    ddt = skjet.DDTClassifier(frozen, 0.1, variables="mass").fit(X, y)
    assert ddt.predict(new)[y_new == 0].mean() == pytest.approx(0.1, abs=0.013)
