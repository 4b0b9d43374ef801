"""The figures of a network before and after rounding to int8, and the limits on their change."""

from typing import Any

import numpy as np
import pandas as pd

from skjet._estimators.further_outputs import predict_quantiles
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.per_jet import weights_of
from skjet._jets.stream import FileBackedJets, Jets, on_chunks
from skjet._utils.chain import network_of
from skjet._utils.validation import check_numbers, check_weights
from skjet.export._losses import rejection_changes, working_point_changes
from skjet.export._plan import Plan
from skjet.export._runtime import OnnxTagger
from skjet.meta import WorkingPointClassifier
from skjet.meta._base import Labelled
from skjet.metrics import tagging_report
from skjet.metrics._discriminant import logarithms

_CURE = "so no file was written. Use to_onnx, or raise"


class ClassifierCosts:
    def __init__(
        self, plan: Plan, X: Any, y: Any, weight: Any, max_auc_loss: float, options: dict[str, Any]
    ) -> None:
        self.jets, self.max_auc_loss = Labelled.checked(X, y, weight), max_auc_loss
        self.X, self.classes, self.options = self.jets.X, plan.estimator.classes_, dict(options)
        self.points = [step for step in plan.steps if isinstance(step, WorkingPointClassifier)]
        if self.points and not options.keys() & {"signal", "background"}:
            self.options["signal"], self.options["background"] = self.points[0].discriminant_
        #: The log-probabilities of each measurement, and the working points' rates in the last.
        self.scores: list[np.ndarray] = []
        self.rates: dict[str, dict[str, float]] = {}

    def measure(self, model: Any) -> pd.Series:
        jets, probabilities = self.jets, model.predict_proba(self.X)
        self.scores.append(logarithms(probabilities, self.classes))
        options = {"classes": self.classes} | self.options
        row = tagging_report({"": probabilities}, None, jets.y, jets.weight, **options).iloc[0]
        for step in self.points[::-1]:
            self.rates |= step._rates(jets, self.scores[-1])
        named = {f"{name}_{k}": x for name, point in self.rates.items() for k, x in point.items()}
        return pd.concat([row, pd.Series(named, dtype=float)])

    def check(self, report: pd.DataFrame, max_relative_loss: float) -> None:
        before, after = report.auc
        if not before - after <= self.max_auc_loss:
            raise RuntimeError(
                f"In int8 the AUC goes from {before:.4f} to {after:.4f}, {_CURE} max_auc_loss."
            )
        changes = list(rejection_changes(self.jets, self.scores, self.classes, self.options))
        for step in self.points:
            changes += working_point_changes(self.jets, self.scores, step)
        _refuse([c[:3] for c in changes if c.exceeds(max_relative_loss)])


class RegressorCosts:
    def __init__(self, X: Any, y: Any, weight: Any, options: dict[str, Any]) -> None:
        if options:
            raise TypeError(f"{list(options)} are for classifiers, but this is a regressor.")
        self.X = X if isinstance(X, FileBackedJets) else flatten_jets(X)
        self.y = check_numbers(y, len(self.X), ("X", "y"))
        self.weight = check_weights(weights_of(self.X, weight), len(self.y), "sample_weight")
        self.rates: dict[str, dict[str, float]] = {}

    def measure(self, model: Any) -> pd.Series:
        """The mean absolute error and the pinball losses, each with a number for each target."""
        if (value := model.predict(self.X)).size != self.y.size:
            raise ValueError(f"y has the shape {self.y.shape}, but predictions {value.shape}.")
        y = self.y.reshape(value.shape)
        losses = {"mae": np.abs(value - y)}
        is_file = isinstance(model, OnnxTagger)
        levels = model.metadata_["quantiles"] if is_file else network_of(model).task_.quantiles
        if len(levels):
            found = model.predict_quantiles(self.X) if is_file else predict_quantiles(model, self.X)
            for i, level in enumerate(levels):
                miss = y - found[..., i]
                losses[f"pinball{100 * level:g}"] = np.maximum(level * miss, (level - 1) * miss)
        figures = {}
        for name, loss in losses.items():
            for index, mean in np.ndenumerate(np.average(loss, axis=0, weights=self.weight)):
                figures["_".join([name, *map(str, index)])] = mean
        return pd.Series(figures)

    def check(self, report: pd.DataFrame, max_relative_loss: float) -> None:
        figures: list[Any] = [(name, *map(float, report[name])) for name in report]
        _refuse([(n, old, new) for n, old, new in figures if new > old * (1 + max_relative_loss)])


def task_shifts(exact: OnnxTagger, rounded: OnnxTagger, jets: Jets, names: list[str]) -> dict:
    """For each of these outputs, the root mean square of its change over that of its spread."""
    first = exact.session_.get_outputs()[0].name
    widths = {n: int(np.prod([x for x in exact._shapes[n] if isinstance(x, int)])) for n in names}
    sums = {name: np.zeros((4, width)) for name, width in widths.items()}

    def add(some: FlatJets) -> None:
        runs = (model._each_jet([first, *names], some) for model in (exact, rounded))
        for before, after in zip(*runs, strict=True):
            for name, width in widths.items():
                old, new = (x[name].reshape(-1, width).astype(float) for x in (before, after))
                terms = [np.isfinite(old), old, old**2, (new - old) ** 2]
                sums[name] += np.nansum(terms, axis=1)

    on_chunks(jets, add)
    return {
        name: float(np.sqrt(change.sum() / max((square - total**2 / n).sum(), 1e-300)))
        for name, (n, total, square, change) in sums.items()
    }


def _refuse(changes: list[tuple[str, float, float]]) -> None:
    if changes:
        listed = ", and ".join(f"{name} from {old:.4g} to {new:.4g}" for name, old, new in changes)
        raise RuntimeError(f"int8 takes {listed}, {_CURE} max_relative_loss.")
