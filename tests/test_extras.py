"""Without any extra, the core works and the rest names its install command.

tox also runs this file where the packages are really absent, so it uses no fixtures of ours.
"""

import sys

import pytest
from sklearn.pipeline import make_pipeline

import skjet

OPTIONAL = ("fastjet", "matplotlib", "onnx", "onnx_ir", "onnxruntime", "onnxscript", "pythia8mc")


def test_each_missing_extra_is_named(monkeypatch, tmp_path):
    for name in [*OPTIONAL, *(name for name in sys.modules if name.partition(".")[0] in OPTIONAL)]:
        monkeypatch.setitem(sys.modules, name, None)
    X, y = skjet.io.open_jets(skjet.datasets.top_sample_path())
    X, y = X[:200], y[:200]
    tagger = make_pipeline(skjet.JetConstituentFeaturizer(), skjet.PFNClassifier(max_epochs=1))
    skjet.save(tagger.fit(X, y), tmp_path / "model")
    assert skjet.load(tmp_path / "model").predict(X).tolist() == tagger.predict(X).tolist()
    assert skjet.JetObservables().fit_transform(X).all()
    for extra, call in {
        "onnx": lambda: skjet.export.to_onnx(tagger, tmp_path / "model.onnx"),
        "plot": lambda: skjet.plotting.TrainingHistoryDisplay.from_estimator(tagger),
        "pythia": lambda: skjet.datasets.make_jets(2, "top"),
    }.items():
        with pytest.raises(ModuleNotFoundError, match=rf'pip install .*"\.\[{extra}\]"'):
            call()
