import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score

from skjet.metrics import background_rejection, discriminant, median_and_spread, tagging_report
from skjet.pretrained import JETCLASS_CLASSES
from tests.metrics.toys import gaussians


@pytest.fixture(scope="module")
def jetclass():
    rng = np.random.default_rng(0)
    index = rng.integers(10, size=5000)
    return np.array(JETCLASS_CLASSES)[index], softmax(
        rng.normal(size=(5000, 10)) + 1.5 * np.eye(10)[index], 1
    )


def test_jetclass_conventions(jetclass):
    y, p = jetclass
    row = tagging_report({"net": p}, None, y, classes=JETCLASS_CLASSES).loc["net"]
    predicted = np.array(JETCLASS_CLASSES)[p.argmax(1)]
    assert row.accuracy == pytest.approx(accuracy_score(y, predicted))
    assert row.auc == pytest.approx(
        roc_auc_score(y, p[:, np.argsort(JETCLASS_CLASSES)], multi_class="ovo")
    )
    assert row.efficiency_Hcc == pytest.approx(recall_score(y == "Hcc", predicted == "Hcc"))
    assert sum("rej" in name for name in row.index) == 18
    for column, name, efficiency in (
        (1, "Hbb_rej50", 0.5),
        (5, "Hqql_rej99", 0.99),
        (9, "Tbl_rej99.5", 0.995),
    ):
        score, signal = p[:, column] / (p[:, column] + p[:, 0]), JETCLASS_CLASSES[column]
        assert row[name] == pytest.approx(
            background_rejection(y, score, efficiency, signal=signal, background="QCD")
        )


def test_integer_weights_equal_repeated_jets(jetclass):
    y, p = jetclass
    w = np.arange(len(y)) % 3
    a = tagging_report({"": p}, None, y, w, classes=JETCLASS_CLASSES)
    b = tagging_report({"": p.repeat(w, 0)}, None, y.repeat(w), classes=JETCLASS_CLASSES)
    values = [name for name in a.columns if not name.endswith("_error")]
    np.testing.assert_allclose(a[values], b[values])
    assert a.Hbb_rej50_error.item() > b.Hbb_rej50_error.item()  # repeats are no new information


def test_the_discriminant_with_factors(jetclass):
    p = jetclass[1]
    found = discriminant(p, JETCLASS_CLASSES, ["Hbb", "Hcc"], {"QCD": 0.9, "Tbl": 0.1})
    signal = p[:, 1] + p[:, 2]
    np.testing.assert_allclose(found, signal / (signal + 0.9 * p[:, 0] + 0.1 * p[:, 9]))
    with pytest.raises(ValueError, match="Probabilities are needed"):
        discriminant(np.log(p), JETCLASS_CLASSES, "Hbb")
    with pytest.raises(ValueError, match="'higgs'"):
        discriminant(p, JETCLASS_CLASSES, "higgs")


def test_repeated_trainings_of_boosted_trees():
    y, score = gaussians(np.random.default_rng(1), 1500, 1500, 1.0)
    X = score[:, None]
    runs = [HistGradientBoostingClassifier(max_iter=5).fit(X[i::3], y[i::3]) for i in range(3)]
    report = tagging_report({"trees": runs, "once": runs[0]}, X, y)
    assert report.index.tolist() == [("trees", 0), ("trees", 1), ("trees", 2), ("once", 0)]
    values = [background_rejection(y, run.decision_function(X), 0.3) for run in runs]
    summary = median_and_spread(report).loc["trees", "rej30"]
    assert summary.tolist() == pytest.approx([np.median(values), np.std(values, ddof=1)])
    with pytest.raises(ValueError, match="signal="):
        tagging_report(runs[0], X, np.array(["a", "b"])[y])
