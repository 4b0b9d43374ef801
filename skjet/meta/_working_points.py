"""Thresholds at a fixed efficiency or mistag rate."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from skjet._jets import flatten_jets
from skjet._jets.axis import describe_fields
from skjet._jets.containers import is_table
from skjet._jets.variables import are_stored, as_in_fit, jet_variable
from skjet._utils.sklearn_private import Interval
from skjet.meta._base import Labelled, MetaClassifier
from skjet.metrics._binning import grid_index, grid_shape, make_edges, per_variable
from skjet.metrics._discriminant import class_factors, class_scores, log_odds, log_ratio
from skjet.metrics._labels import members
from skjet.metrics._sample import Cut, Sample, check_efficiency, split

MIN_JETS_BEYOND_CUT = 3  # effective ones, on its rarer side


@dataclass(repr=False, eq=False)
class WorkingPointClassifier(MetaClassifier):
    """A classifier with thresholds that were set on jets it has not been trained on.

    A jet passes if ln(p_S/p_B) is at least the threshold. On the held-out jets, a mistag rate is
    never exceeded and an efficiency is always reached, so tied scores err on the safe side.

    Parameters
    ----------
    estimator : classifier or pipeline
        In a :class:`sklearn.frozen.FrozenEstimator` it stays as it is, and all the jets given to
        ``fit``, which it must not have been trained on, set the thresholds.
    mistag_rate, signal_efficiency : float or dict, optional
        The working points, as in ``{"loose": 0.1, "tight": 0.01}``. A lone number is named
        ``"mistag"`` or ``"efficiency"``. By default, a mistag rate of 1%.
    variables : variable or list of variables, optional
        Set a threshold in each bin of these; see :func:`skjet.jet_variable`.
    bins : int, edges, or a list with one of them for each variable, default=5
        A number gives bins with equal shares of the jets. The outer bins are open.
    signal, background : optional
        As in :func:`skjet.metrics.discriminant`.
    holdout : float, default=0.25
        The share of the jets that is kept from training.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    estimator_ : fitted classifier
    thresholds_ : dict
        By name, an array with an axis for each variable.
    edges_ : list of ndarray
    performance_ : dict
        By name, the ``signal_efficiency`` and ``mistag_rate`` of all the held-out jets.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from skjet import JetObservables, WorkingPointClassifier
    >>> from skjet.datasets import load_top_sample
    >>> X, y = load_top_sample(return_X_y=True)
    >>> tagger = make_pipeline(JetObservables(["mass"]), LogisticRegression())
    >>> points = WorkingPointClassifier(tagger, {"loose": 0.1, "tight": 0.02}).fit(X, y)
    >>> points.passes(X[:3]).columns.tolist()
    ['loose', 'tight']
    """

    mistag_rate: float | Mapping[str, float] | None = None
    _: KW_ONLY
    signal_efficiency: float | Mapping[str, float] | None = None
    variables: Any = None
    bins: Any = 5
    signal: Any = None
    background: Any = None
    holdout: float = 0.25
    random_state: int | np.random.RandomState | None = None

    if TYPE_CHECKING:  # at run time these would become parameters
        discriminant_: tuple[Any, Any] = field(init=False)
        variables_: list = field(init=False)
        stored_: list[bool | None] = field(init=False)
        edges_: list[np.ndarray] = field(init=False)
        thresholds_: dict[str, np.ndarray] = field(init=False)

    _parameter_constraints: ClassVar[dict] = MetaClassifier._parameter_constraints | {
        "mistag_rate": [Real, dict, None],
        "signal_efficiency": [Real, dict, None],
        "bins": [Interval(Integral, 1, None, closed="left"), "array-like"],
        "holdout": [Interval(Real, 0, 1, closed="neither")],
        "random_state": ["random_state"],
    }

    def passes(self, X: Any) -> pd.DataFrame:
        """Whether each jet passes, with a column for each working point."""
        return pd.DataFrame(
            self._passes(X, class_scores(self._inner(), X)), X.index if hasattr(X, "iloc") else None
        )

    def predict(self, X: Any) -> np.ndarray:
        """The signal's label for jets that pass the first working point, and otherwise another.

        Among several such labels, it is the most probable.
        """
        return self._decide(X, class_scores(self._inner(), X))

    def _decide(self, X: Any, scores: np.ndarray) -> np.ndarray:
        passed = next(iter(self._passes(X, scores).values()))
        is_signal = class_factors(self.classes_, *self.discriminant_)[0] > 0
        return self.classes_[np.where(is_signal == passed[:, None], scores, -np.inf).argmax(axis=1)]

    def _passes(self, X: Any, scores: np.ndarray) -> dict[str, np.ndarray]:
        score = log_ratio(scores, self.classes_, *self.discriminant_)
        cell = _cells(as_in_fit(X, self.variables_, self.stored_), self.edges_, len(score))
        return {name: score >= cuts.ravel()[cell] for name, cuts in self.thresholds_.items()}

    def _rates(self, jets: Labelled, scores: np.ndarray) -> dict[str, dict[str, float]]:
        passes = self._passes(jets.X, scores)
        return {name: _rates(jets, passed, self.discriminant_) for name, passed in passes.items()}

    def _targets(self) -> dict[str, tuple[bool, float]]:
        """For each name, whether the point is a mistag rate, and its value."""
        unset = self.mistag_rate is None and self.signal_efficiency is None
        given = {
            "mistag": 0.01 if unset else self.mistag_rate,
            "efficiency": self.signal_efficiency,
        }
        targets: dict[str, tuple[bool, float]] = {}
        for kind, points in given.items():
            named = (
                points if isinstance(points, Mapping) else {} if points is None else {kind: points}
            )
            for name, rate in named.items():
                check_efficiency(rate, f"The working point {name!r}")
                if name in targets:
                    raise ValueError(f"Two working points are named {name!r}. Rename one.")
                targets[name] = kind == "mistag", rate
        if not targets:
            raise ValueError("There is no working point. Set mistag_rate or signal_efficiency.")
        return targets

    def _fit(self, train: Labelled, valid: Labelled | None) -> dict[str, Any]:
        targets, classes = self._targets(), (self.signal, self.background)
        variables, bins = (
            ([], []) if self.variables is None else per_variable(self.variables, self.bins)
        )
        check_before_training(self, train, variables)
        estimator, jets = self._fit_and_hold_out(train, valid, self.holdout, self.random_state)
        score = log_odds(estimator, jets.X, *classes)
        columns = [jet_variable(jets.X, variable) for variable in variables]
        edges = [make_edges(Sample(x, jets.weight), n) for x, n in zip(columns, bins, strict=True)]
        cell, shape = _cells(columns, edges, len(score)), grid_shape(edges)
        everyone, masks = Sample(score, jets.weight), members(jets.y, *classes)
        thresholds, performance = {}, {}
        for name, (is_mistag, rate) in targets.items():
            cuts = np.empty(shape)
            for i, index in enumerate(np.ndindex(shape)):
                sample = everyone.take(np.flatnonzero(masks[is_mistag] & (cell == i)))
                where = (
                    f"The working point {name!r}"
                    + f" in the bin {index} of {variables}" * bool(shape)
                )
                cuts[index] = threshold(sample, rate, is_mistag, where)
                warn_if_missed(float(sample.efficiency(Cut(cuts[index], 1.0))), rate, where)
            thresholds[name] = cuts
            performance[name] = _rates(jets, score >= cuts.ravel()[cell], classes)
        return {
            "estimator_": estimator,
            "discriminant_": classes,
            **sources(jets, variables),
            "edges_": edges,
            "thresholds_": thresholds,
            "performance_": performance,
        }


def check_before_training(settings: Any, train: Labelled, variables: list) -> None:
    """A misspelt name should not cost a training."""
    members(train.y, settings.signal, settings.background)
    for variable in variables:
        jet_variable(train.take(np.arange(1)).X, variable)


def sources(jets: Labelled, variables: list) -> dict[str, Any]:
    """The fitted attributes that say what thresholds were set on, which an export reads too."""
    X = jets.take(np.arange(1)).X
    return {
        "variables_": variables,
        "stored_": are_stored(X, variables),
        "fields_in_": None if is_table(X) else describe_fields(flatten_jets(X)),
    }


def threshold(sample: Sample, rate: float, is_mistag: bool, where: str) -> float:
    """The lowest score that passes."""
    size = sample.effective_size if sample.total > 0 else 0
    if size * min(rate, 1 - rate if rate < 1 else 1) < MIN_JETS_BEYOND_CUT * (1 - 1e-9):
        raise ValueError(
            f"{where} has {size:.0f} effective held-out {'background' if is_mistag else 'signal'} "
            f"jets, too few to place a cut that keeps {rate:g} of them. Use more jets, a larger "
            "holdout, fewer bins or a looser cut."
        )
    value = float(sample.cut(rate, loosest=is_mistag).value)
    # Halfway to the next score, so that rounding cannot move a jet, or a block of ties, across.
    beyond = sample.score[
        (sample.weight != 0) & (sample.score > value if is_mistag else sample.score < value)
    ]
    if not len(beyond):
        return value + (1e-3 if is_mistag else -1e-3)
    return (value + float(beyond.min() if is_mistag else beyond.max())) / 2


def warn_if_missed(reached: float, rate: float, where: str) -> None:
    if abs(reached - rate) > min(rate, 1 - rate) / 3 + 1e-9:
        warnings.warn(
            f"{where} keeps {reached:.3g} of the jets rather than {rate:g}, because no cut can "
            "part tied scores or a heavy jet. Use a classifier with finer scores, or another rate.",
            stacklevel=4,
        )


def _rates(jets: Labelled, passed: np.ndarray, classes: tuple[Any, Any]) -> dict[str, float]:
    samples = zip(
        ("signal_efficiency", "mistag_rate"),
        split(jets.y, passed, jets.weight, *classes),
        strict=True,
    )
    return {name: float(sample.efficiency(Cut(1.0, 1.0))) for name, sample in samples}


def _cells(columns: list[np.ndarray], edges: list[np.ndarray], n_jets: int) -> np.ndarray:
    return grid_index(columns, edges) if columns else np.zeros(n_jets, np.int64)
