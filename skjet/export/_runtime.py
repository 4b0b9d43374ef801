"""Running an exported file."""

import json
import os
from typing import Any

import numpy as np
from scipy.special import softmax

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.stream import FileBackedJets
from skjet._utils.optional import import_optional
from skjet.export._feeds import AXIS, make_feeds

METADATA_KEY = "skjet"


def open_session(model: bytes | str | os.PathLike, threads: int = 1) -> Any:
    onnxruntime = import_optional("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxTagger:
    """Score jets with a file from :func:`to_onnx` or :func:`to_int8`, as an experiment would.

    Each jet runs alone, at its own length. Scorers, reports and plots take this as a classifier.

    Parameters
    ----------
    path : path
    threads : int, default=1

    Attributes
    ----------
    classes_ : ndarray
    metadata_ : dict
    session_ : onnxruntime.InferenceSession
    """

    def __init__(self, path: str | os.PathLike | bytes, threads: int = 1) -> None:
        self.session_ = open_session(path, threads)
        entries = self.session_.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in entries:
            raise ValueError("This ONNX file does not come from skjet.export.to_onnx or to_int8.")
        self.metadata_ = json.loads(entries[METADATA_KEY])
        self.classes_ = np.array(self.metadata_["classes"])
        shapes = {value.name: value.shape for value in self.session_.get_inputs()}
        self._axis_columns = shapes[AXIS][1] if AXIS in shapes else 0

    def feeds(self, X: Any) -> dict[str, np.ndarray]:
        """The file's inputs for these jets, padded to the longest."""
        return self._feeds(flatten_jets(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits; for two classes, the log-odds of ``classes_[1]``."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities in the order of ``classes_``."""
        return softmax(self._logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each jet. Working points are left to the caller."""
        return self.classes_[self._logits(X).argmax(axis=1)]

    def _feeds(self, jets: FlatJets) -> dict[str, np.ndarray]:
        inputs = self.metadata_["particle_inputs"], self.metadata_["jet_inputs"]
        return make_feeds(jets, *inputs, self._axis_columns)

    def _logits(self, X: Any) -> np.ndarray:
        return (
            X._tabulate(self._run) if isinstance(X, FileBackedJets) else self._run(flatten_jets(X))
        )

    def _run(self, jets: FlatJets) -> np.ndarray:
        logits = np.empty((len(jets), len(self.classes_)))
        for row in range(len(jets)):
            logits[row] = self.session_.run(["logits"], self._feeds(jets.take(np.array([row]))))[0]
        return logits
