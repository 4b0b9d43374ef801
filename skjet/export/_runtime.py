"""Running an exported file."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.convert import open_collection
from skjet._jets.flat import BadJetsError
from skjet._jets.stream import FileBackedJets
from skjet._utils.optional import import_optional
from skjet.export import _task_results
from skjet.export._feeds import AXIS, Inputs
from skjet.export._refusals import check_jets

METADATA_KEY = "skjet"


def open_session(model: bytes | str | os.PathLike, threads: int = 1) -> Any:
    onnxruntime = import_optional("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _classifies(exported: "OnnxTagger") -> bool:
    return hasattr(exported, "classes_")


class OnnxTagger:
    """Score jets with a file from :func:`to_onnx` or :func:`to_int8`, as an experiment would.

    Each jet runs alone, at its own length. Jets that the pipeline refuses for their units or values
    are refused here too. Scorers, reports and plots take this as a classifier or a regressor.

    Parameters
    ----------
    path : path
    threads : int, default=1

    Attributes
    ----------
    classes_ : ndarray
        Only for a classifier.
    metadata_ : dict
    session_ : onnxruntime.InferenceSession
    """

    def __init__(self, path: str | os.PathLike | bytes, threads: int = 1) -> None:
        self.session_ = open_session(path, threads)
        entries = self.session_.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in entries:
            raise ValueError("This ONNX file does not come from skjet.export.to_onnx or to_int8.")
        self.metadata_ = json.loads(entries[METADATA_KEY])
        if self.metadata_["classes"] is not None:
            self.classes_ = np.array(self.metadata_["classes"])
        shapes = {value.name: value.shape for value in self.session_.get_inputs()}
        self._inputs = Inputs.from_metadata(self.metadata_, shapes.get(AXIS, (0, 0))[1])

    def feeds(self, X: Any) -> dict[str, np.ndarray]:
        """The file's inputs for these jets, padded to the longest."""
        return self._inputs.feeds(self._checked(flatten_jets(X)))

    @available_if(_classifies)
    def decision_function(self, X: Any) -> np.ndarray:
        """Logits; for two classes, the log-odds of ``classes_[1]``."""
        logits = self._output("logits", X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    @available_if(_classifies)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities in the order of ``classes_``."""
        return softmax(self._output("logits", X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """A regressor's values, or the most probable class, whatever the working points are."""
        if _classifies(self):
            return self.classes_[self._output("logits", X).argmax(axis=1)]
        return self._output("value", X)

    def predict_quantiles(self, X: Any) -> np.ndarray:
        """The shape of :meth:`predict`, with a last axis along a regressor's ``quantiles``."""
        if not self.metadata_.get("quantiles"):
            raise ValueError("This file is not of a regressor with quantiles.")
        return self._output("quantiles", X)

    def predict_tasks(self, X: Any, tasks: Mapping[str, Any] | None = None) -> dict[str, Bunch]:
        """What :func:`skjet.predict_tasks` gives.

        A file cannot hold the ``finish`` method of a task of your own. For those, pass the fitted
        network's ``tasks_``.
        """
        if not (described := self.metadata_.get("tasks")):
            raise ValueError("This file has no tasks that predict anything.")
        finishers = {n: _task_results.finisher(n, x, tasks or {}) for n, x in described.items()}
        names = [value.name for value in self.session_.get_outputs()]

        def run(jets: FlatJets) -> dict[str, dict[str, Any]]:
            for key in {x["collection"] for x in described.values()} - {None}:
                jets = open_collection(jets, key, keep_places=True)
            outputs = list(self._each_jet(names, jets))
            return {
                name: _task_results.of_jets(
                    name, described[name], task, outputs, self._shapes, jets
                )
                for name, task in finishers.items()
            }

        if isinstance(X, FileBackedJets):
            parts = list(X._map(run))
        else:
            jets = flatten_jets(X, keep_places=True)
            parts = [(np.arange(len(jets)), run(jets))]
        return _task_results.joined(parts, described)

    @property
    def _shapes(self) -> dict[str, list]:
        return {value.name: value.shape for value in self.session_.get_outputs()}

    def _checked(self, jets: FlatJets) -> FlatJets:
        jets = self._inputs.with_tree(jets)
        if len(jets):
            check_jets(jets := self._inputs.opened(jets), self._inputs, self.metadata_)
        return jets

    def _output(self, name: str, X: Any) -> np.ndarray:
        def run(jets: FlatJets) -> np.ndarray:
            rows = [outputs[name] for outputs in self._each_jet([name], jets)]
            return np.array(rows, np.float64).reshape(len(jets), *self._shapes[name][1:])

        return X._tabulate(run) if isinstance(X, FileBackedJets) else run(flatten_jets(X))

    def _each_jet(self, names: list[str], jets: FlatJets) -> Iterator[dict[str, np.ndarray]]:
        """The first name must be that of a result for the whole jet."""
        jets = self._checked(jets)
        for row in range(len(jets)):
            outputs = self.session_.run(names, self._inputs.feeds(jets.take(np.array([row]))))
            if not np.isfinite(outputs[0]).all():
                raise BadJetsError(
                    f"A feature or a per-jet field is NaN, infinite or None in jet {row}. Fill in "
                    "a value, for example with ak.nan_to_num or ak.fill_none.",
                    [row],
                )
            yield dict(zip(names, outputs, strict=True))
