from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from scipy.special import expit, logit

import skjet
from skjet.export import OnnxTagger, _quantization, to_int8, to_onnx
from skjet.metrics import background_rejection
from tests.classifiers.taggers import make_tagger
from tests.helpers import truncated


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("particlenet", {"channels": (32, 32)}),
        ("part", {"depth": 1}),
        ("pcnn", {"channels": (16,)}),
    ],
)
def test_int8_reports_what_the_file_does(sample, tmp_path, name, sizes):
    X, y = sample
    tagger = skjet.WorkingPointClassifier(
        make_tagger(name, max_epochs=2, lr=0.01, **sizes), 0.2, random_state=0
    )
    tagger.fit(X[:1500], y[:1500])
    X, y, path = X[1500:2100], y[1500:2100], tmp_path / "int8.onnx"
    w = np.linspace(1, 2, 600)
    report = to_int8(tagger, path, X, y, w, signal_efficiency=0.8, max_auc_loss=0.02)
    model, exported = onnx.load(path), OnnxTagger(path)
    assert {node.domain for node in model.graph.node} == {""}
    assert any(
        x.data_type == onnx.TensorProto.INT8 and len(x.dims) > 1 for x in model.graph.initializer
    )
    for row, classifier in (("float32", tagger), ("int8", exported)):
        expected = background_rejection(y, classifier.decision_function(X), 0.8, w)
        assert report.rej80[row] == pytest.approx(expected)
    assert report.mistag_mistag_rate["float32"] == pytest.approx(
        np.average(tagger.predict(X)[y == 0], weights=w[y == 0])
    )
    # A jet's score must not depend on its batch, as it would with dynamic quantisation.
    few = truncated(X, [0, 1, 3, 50, 128])
    together = exported.session_.run(None, exported.feeds(few))[0]
    np.testing.assert_allclose(together, exported.predict_proba(few), atol=2e-3)


def test_too_large_a_loss_writes_nothing(X, y, tmp_path):
    with pytest.raises(RuntimeError, match="max_auc_loss"):
        to_int8(
            make_tagger("pfn", channels=(32, 32)).fit(X, y),
            tmp_path / "f",
            X,
            y,
            signal_efficiency=0.99,
            max_auc_loss=-1,
        )
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def cut_tagger(sample):
    X, y = sample
    network = make_tagger("pfn", channels=(32, 32), max_epochs=3, lr=0.01)
    return skjet.WorkingPointClassifier(network, {"loose": 0.1}, random_state=0).fit(
        X[:1000], y[:1000]
    )


@pytest.fixture(scope="module")
def graph(cut_tagger, tmp_path_factory):
    to_onnx(cut_tagger, path := tmp_path_factory.mktemp("graph") / "f.onnx")
    return path


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("two more pass", None),
        ("twenty more pass", "rej80 from"),
        ("all scores rise", "takes the rejection at 'loose'"),
        ("all scores fall", "takes the efficiency at 'loose'"),
    ],
)
def test_losses_at_cuts_are_refused_unless_they_are_chance(
    cut_tagger, graph, sample, tmp_path, monkeypatch, fault, message
):
    X, y = (x[1000:1800] for x in sample)
    odds = logit(cut_tagger.predict_proba(X)[:, 1].astype(float))
    cut = np.quantile(odds[y == 1], 0.2)
    nearest = np.argsort(np.where((y == 0) & (odds < cut), -odds, np.inf))
    if fault.endswith("pass"):
        odds[nearest[: 2 if message is None else 20]] = np.median(odds[y == 1])
    else:
        odds += 2 if fault.endswith("rise") else -2
    # The file's scores are replaced by these, in which the loss is known.
    monkeypatch.setattr(_quantization, "checked_model", lambda plan, opset: onnx.load(graph))
    monkeypatch.setattr(_quantization, "_quantized", lambda model, jets: model)
    monkeypatch.setattr(_quantization, "OnnxTagger", lambda model: rounded)
    rounded = SimpleNamespace(predict_proba=lambda X: expit(np.c_[-odds, odds]))
    arguments, options = (cut_tagger, tmp_path / "f", X, y), {"signal_efficiency": 0.8}
    options["max_auc_loss"] = 1
    if message is None:
        report = to_int8(*arguments, **options, max_relative_loss=0)
        assert report.rej80["int8"] < report.rej80["float32"]
        return
    with pytest.raises(RuntimeError, match=message):
        to_int8(*arguments, **options)
    assert not (tmp_path / "f").exists()
    to_int8(*arguments, **options, max_relative_loss=1)
    assert (tmp_path / "f").exists()
