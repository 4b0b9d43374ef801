"""Track origins against scikit-learn, and vertices against counting by hand and with sets."""

import awkward as ak
import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from skjet.metrics import track_origin_report, vertex_finding


@pytest.fixture
def tracks():
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 12, 300)
    true = rng.integers(-1, 4, counts.sum())
    predicted = np.where(rng.random(len(true)) < 0.7, true, rng.integers(-1, 5, len(true)))
    return ak.unflatten(true, counts), ak.unflatten(predicted, counts), rng.uniform(0, 2, 300)


def test_origins_agree_with_scikit_learn(tracks):
    true, predicted, weight = tracks
    report = track_origin_report(ak.mask(true, true >= 0), predicted, weight)
    columns = true, predicted, ak.broadcast_arrays(weight, true)[0]
    a, b, w = (ak.flatten(column[true >= 0]).to_numpy() for column in columns)
    purity, efficiency, *_ = precision_recall_fscore_support(
        a, b, labels=range(5), sample_weight=w, zero_division=np.nan
    )
    np.testing.assert_allclose(report.purity[:-1], purity)
    np.testing.assert_allclose(report.efficiency[:-1], efficiency)
    assert report.loc["all", "efficiency"] == pytest.approx(accuracy_score(a, b, sample_weight=w))
    assert report.tracks.tolist() == [*np.bincount(a), 0, len(a)]


@pytest.mark.parametrize(
    ("true", "predicted", "expected"),
    [
        ([0, 0, 1, 1], [7, 7, 0, 0], (1, 1)),
        ([1] * 20, [1] * 13 + [-1] * 7, (1, 1)),
        ([1] * 20, [1] * 12 + [None] * 8, (0, 0)),
        ([1, 1, 2, 3], [0, 0, 0, 0], (1, 1)),
        ([1, 1, 2, 3, 4], [0, 0, 0, 0, 0], (0, 0)),
        ([1, 1, -1, -2, None], [0, 0, 0, 0, 0], (1, 1)),
        ([0, 0, 0, 1, 1], [0, 0, 0, 0, 0], (0, np.nan)),
        ([0] * 6 + [1, 1], [0, 0, 0, 0, 1, 1, 2, 2], (1, 0.5)),
        ([0, 1, 2], [0, 1, 2], (np.nan, np.nan)),
        ([1, 1], [-1, -1], (0, np.nan)),
    ],
)
def test_vertices_counted_by_hand(true, predicted, expected):
    np.testing.assert_equal(tuple(vertex_finding([true], [predicted])), expected)


@pytest.mark.parametrize("primary", [0, 2, None])
def test_vertices_agree_with_sets_of_tracks(tracks, primary):
    def match(real, found):
        return len(real & found) >= max(0.65 * len(real), 0.5 * len(found), 1)

    sums = np.zeros(4)
    for true, predicted, weight in zip(*(x.tolist() for x in tracks), strict=True):
        known = [i for i, vertex in enumerate(true) if vertex >= 0]
        real, found = (
            {v: {i for i in known if x[i] == v} for v in range(5)} for x in (true, predicted)
        )
        first = real.pop(primary, set())
        real = [r for r in real.values() if len(r) > 1]
        found = [f for f in found.values() if len(f) > 1 and not match(first, f)]
        hits = np.array([match(r, f) for r in real for f in found]).reshape(len(real), len(found))
        sums += weight * np.array([hits.any(1).sum(), len(real), hits.any(0).sum(), len(found)])
    assert vertex_finding(*tracks, primary=primary) == pytest.approx(sums[::2] / sums[1::2])


def test_padded_arrays_and_lists_of_arrays_are_jagged_too(tracks):
    true, predicted, _ = tracks
    expected = vertex_finding(true, predicted)
    for convert in (
        lambda x: ak.pad_none(x, 12).to_numpy(),
        lambda x: ak.fill_none(ak.pad_none(x, 12), np.nan).to_numpy(),
        lambda x: np.array([jet.to_numpy() for jet in x], object),
    ):
        assert vertex_finding(convert(true), convert(predicted)) == expected


@pytest.mark.parametrize("metric", [track_origin_report, vertex_finding])
@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        ([[0], [1]], [[0]], "2 jets"),
        ([[0], [1, 1]], [[0, 1], [1]], "Jet 0 has 1 tracks in y_true but 2"),
        ([[0]], [[[0.2, 0.8]]], "argmax"),
        ([[0]], [[0.8]], "not probabilities"),
        ([["b"]], [[0]], "one integer"),
        ([0, 1], [0, 1], "a list for each jet"),
        ([[-1], []], [[0], []], "No track"),
    ],
)
def test_bad_input_is_named(metric, true, predicted, message):
    with pytest.raises(ValueError, match=message):
        metric(true, predicted)
