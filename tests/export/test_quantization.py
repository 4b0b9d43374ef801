import numpy as np
import onnx
import pytest

import skjet
from skjet.export import OnnxTagger, to_int8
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
