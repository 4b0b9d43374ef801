"""Each display draws the numbers that an independent calculation gives."""

import io

import awkward as ak
import matplotlib as mpl
import matplotlib.pyplot as plt
import mplhep
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LinearRegression, LogisticRegression

import skjet
from skjet import plotting
from skjet.metrics import rejection_interval
from tests.classifiers.taggers import make_tagger
from tests.helpers import tiny_tagger, truncated
from tests.meta.toys import table
from tests.metrics.toys import gaussians

mpl.use("Agg")


@pytest.fixture(autouse=True, params=["default", mplhep.style.CMS], ids=["default", "CMS"])
def style(request):
    with plt.style.context(request.param):
        yield
        for number in plt.get_fignums():
            plt.figure(number).savefig(io.BytesIO(), dpi=20)
    plt.close("all")


def test_rejection_curves_and_their_ratio():
    y, score = gaussians(np.random.default_rng(0), 2000, 2000)
    w = np.linspace(1, 2, 4000)
    display = plotting.RejectionCurveDisplay.from_predictions(
        y, {"_a$": score, "b": score - y / 2}, sample_weight=w
    )
    at = np.abs(display.efficiency - 0.5).argmin()
    a, b = (rejection_interval(y, s, 0.5, w) for s in (score, score - y / 2))
    np.testing.assert_allclose(display.curves["b"][:, at], b)
    assert display.ratio_ax_.lines[1].get_ydata()[at] == pytest.approx(b.value / a.value)
    assert np.isnan(display.curves["_a$"][0, 0])
    assert len(display.ax_.get_legend().texts) == 2


def test_displays_from_a_classifier_of_tables():
    X, y = table(4000)
    model, edges = LogisticRegression().fit(X, y), np.array([0, 50, 100, 1000])
    score, mass = model.decision_function(X), X.mass[y == 0]
    passed = score[y == 0] > np.quantile(score[y == 0], 0.75, method="inverted_cdf")
    before, after = (np.histogram(m, edges)[0] for m in (mass, mass[passed]))
    options = {"mistag_rate": passed.mean(), "bins": edges}

    sculpting = plotting.MassSculptingDisplay.from_estimator({"m": model}, X, y, **options)
    np.testing.assert_allclose(
        sculpting.after["m"], np.array([after, np.sqrt(after)]) / after.sum(), atol=1e-9
    )
    efficiency = plotting.EfficiencyDisplay.from_estimator(model, X, y, variable="mass", **options)
    wilson = binomtest(after[1], before[1]).proportion_ci(0.682689, "wilson")
    np.testing.assert_allclose(
        efficiency.efficiencies["Background"][:, 1], [after[1] / before[1], *wilson], rtol=1e-5
    )
    scores = plotting.ScoreDistributionDisplay.from_estimator(
        model, X, y, bins=[-99, 0, 99], class_names={1: "top"}
    )
    assert scores.shares["top"][0, 1] == pytest.approx(np.mean(score[y == 1] > 0))
    ax = plt.subplots()[1]
    assert plotting.RejectionCurveDisplay.from_estimator(model, X, y, ax=ax).ax_ is ax

    points = skjet.WorkingPointClassifier(model, 0.1).fit(X, y)
    shown = plotting.EfficiencyDisplay.from_estimator(points, X, y, bins=1).efficiencies
    assert shown["Signal"][0, 0] == pytest.approx(points.predict(X)[y == 1].mean())


def test_history(X, y):
    model = skjet.DisCoClassifier(tiny_tagger(max_epochs=3)).fit(X, y)
    display, net = plotting.TrainingHistoryDisplay.from_estimator(model), model.estimator_[-1]
    assert display.ax_.lines[1].get_ydata().tolist() == net.history_[:, "valid_loss"]
    assert display.best_epoch == net.best_epoch_


def test_a_jet_with_its_neighbours_or_attention(X, y):
    tagger = tiny_tagger().fit(X, y)
    display = plotting.JetDisplay.from_estimator(tagger, X, 3, block=0)
    distance = np.linalg.norm(display.points[:, None] - display.points, axis=2)
    np.testing.assert_array_equal(
        display.links, np.isin(distance.argsort(1).argsort(1), [1, 2, 3, 4])
    )
    assert plotting.JetDisplay.from_estimator(tagger, truncated(X, [2])).links.sum() == 2
    assert (
        plotting.JetDisplay.from_estimator(make_tagger("part").fit(X, y), X)
        .links.astype(bool)
        .sum()
        == 48
    )
    assert len(plotting.JetDisplay.from_predictions(X, 1).pt) == len(X[1].constituents)


def test_mean_images(X, y):
    w, imager = np.arange(len(y)) % 3, skjet.JetImager(8, output="dense")
    display = plotting.JetImageDisplay.from_predictions(X, y, sample_weight=w, imager=imager)
    expected = imager.transform(X[np.flatnonzero(y).repeat(w[y == 1])])[:, 0].mean(axis=0)
    np.testing.assert_allclose(display.images[1], expected, atol=1e-6)
    many = plotting.JetImageDisplay.from_predictions(X, ak.num(X.constituents) % 7)
    assert len(many.axes_) == 7
    assert set(plotting.JetImageDisplay.from_estimator(tiny_tagger().fit(X, y), X).images) <= {0, 1}


def test_lund_planes():
    # The hard particle has a neighbour at Δ = 0.1, and a pair at 0.5 that is itself 0.05 apart.
    jet = {"pt": [100.0, 5.0, 10.0, 10.0], "eta": [0, -0.1, 0.475, 0.525], "phi": [0.0] * 4}
    X = ak.Array([jet, {name: values[:1] for name, values in jet.items()}, jet])
    options = {"sample_weight": [1, 3, 2], "bins": ([0, 2, 4], [-1, 2, 3])}
    for plane, counts in {0: [[0, 1], [1, 0]], 1: [[0, 0], [1, 0]], None: [[0, 1], [2, 0]]}.items():
        display = plotting.LundPlaneDisplay.from_predictions(X, [0, 0, 1], plane=plane, **options)
        expected = np.divide(counts, [[6, 2], [6, 2]])
        np.testing.assert_allclose(display.densities[0], expected / 4)
        np.testing.assert_allclose(display.axes_[1].collections[0].get_array().data, expected.T)
    with pytest.raises(ValueError, match="plane must be"):
        plotting.LundPlaneDisplay.from_predictions(X, [0, 0, 1], plane="primary")


def test_response_of_a_regressor_beside_the_uncorrected_jets():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"pt": rng.uniform(0, 2, 400), "weight": rng.integers(1, 4, 400)})
    y = np.column_stack([np.zeros(400), rng.normal(1 + X.pt, 0.1)])
    model = LinearRegression().fit(X, y)
    display = plotting.ResponseDisplay.from_estimator(
        {"linear": model, "uncorrected": 1}, X, y, target=1, bins=[0, 1, 2]
    )
    for drawn, predicted in zip(display.ax_.containers, [model.predict(X)[:, 1], 1], strict=True):
        ratio, pt = (np.repeat(np.asarray(x), X.weight) for x in (predicted / y[:, 1], X.pt))
        expected = [[0.5, np.median(ratio[pt < 1])], [1.5, np.median(ratio[pt >= 1])]]
        np.testing.assert_allclose(drawn[0].get_xydata(), expected)
    with pytest.raises(ValueError, match="target="):
        plotting.ResponseDisplay.from_estimator(model, X, y)


def test_found_vertices_take_the_colours_of_the_true_ones():
    true, found, angle = [0, 0, 1, 1, 1, 2, -1], [4, 4, 0, 0, 9, -1, 0], np.arange(7) / 10
    display = plotting.VertexDisplay.from_predictions(true, found, angle, -angle)
    left, right = (
        {
            round(10 * x): dots.get_facecolor().tolist()
            for dots in ax.collections
            for x, _ in dots.get_offsets()
        }
        for ax in display.axes_
    )
    assert sorted(left) == sorted(right) == [0, 1, 2, 3, 4, 5]
    assert [left[i] == right[i] for i in range(6)] == [True] * 4 + [False] * 2
    assert right[4] not in left.values()
    with pytest.raises(ValueError, match="one jet"):
        plotting.VertexDisplay.from_predictions(true, found, angle, angle[1:])
