import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.exceptions import UndefinedMetricWarning

from skjet.metrics import compare_rejections, rejection_interval
from tests.metrics.toys import gaussians, true_rejection

TOYS = 600  # which measure a coverage of 68% to 2%


def weights(kind, rng, score):
    n = len(score)
    return {
        "none": None,
        "spread": rng.lognormal(0, 0.7, n),
        "signed": rng.choice([1, -1], n, p=[0.85, 0.15]),
    }[kind]


def test_with_a_sharp_signal_it_is_wilsons_interval():
    y, score = np.repeat([1, 0, 0], [100, 156, 9844]), np.repeat([1, 2, 0], [100, 156, 9844])
    low, high = binomtest(156, 10_000).proportion_ci(0.6827, "wilson")
    assert rejection_interval(y, score) == pytest.approx((10_000 / 156, 1 / high, 1 / low))
    assert rejection_interval(y, score, sample_weight=y * 0 + 7) == pytest.approx(
        rejection_interval(y, score)
    )


@pytest.mark.parametrize("kind", ["none", "spread", "signed"])
@pytest.mark.parametrize(("n_signal", "n_background"), [(5000, 1000), (200, 10_000), (2000, 4000)])
def test_coverage(kind, n_signal, n_background):
    rng, covered = np.random.default_rng(0), []
    for _ in range(TOYS):
        y, score = gaussians(rng, n_signal, n_background)
        w = weights(kind, rng, score)
        intervals = [rejection_interval(y, score, 0.6, w, confidence=c) for c in (0.6827, 0.95)]
        covered.append([low <= true_rejection(0.6) <= high for _, low, high in intervals])
    assert np.mean(covered, axis=0) == pytest.approx([0.683, 0.95], abs=0.055)


def test_without_background_left_the_interval_is_open():
    with pytest.warns(UndefinedMetricWarning):
        value, low, high = rejection_interval([0] * 50 + [1] * 50, np.arange(100))
    assert (value, high) == (50, np.inf)
    assert 0 < low <= 50


@pytest.mark.parametrize("kind", ["none", "spread"])
@pytest.mark.parametrize("noise", [0.2, 0.6])
def test_coverage_of_a_paired_comparison(kind, noise):
    rng, covered, widths = np.random.default_rng(1), [], []
    truth = true_rejection(0.6) / true_rejection(0.6, 2 / np.hypot(1, noise))
    for _ in range(TOYS):
        y, score = gaussians(rng, 1500, 4000)
        w = weights(kind, rng, score)
        _, low, high, _ = compare_rejections(y, score, score + rng.normal(0, noise, len(y)), 0.6, w)
        covered.append(low <= truth <= high)
        widths.append(np.log(high / low))
    assert 0.63 < np.mean(covered) < 0.78
    _, low, high = rejection_interval(y, score, 0.6, w)
    assert np.mean(widths) < 2**0.5 * np.log(high / low) * (0.7 if noise == 0.2 else 1.05)


def test_a_tagger_does_not_differ_from_itself_and_few_jets_are_refused():
    y, score = gaussians(np.random.default_rng(2), 1000, 1000)
    assert compare_rejections(y, score, np.exp(score)) == pytest.approx((1, 1, 1, 1))
    assert compare_rejections(y, score, score - y).p_value < 1e-6
    with pytest.raises(ValueError, match="too few"):
        compare_rejections(y, score + 9 * y, score)
