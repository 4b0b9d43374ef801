"""Tables in the papers' form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from skjet._jets.per_jet import weights_of
from skjet._utils.validation import check_label_column, check_weights
from skjet.metrics._discriminant import class_scores, log_ratio, logarithms
from skjet.metrics._labels import as_list, resolve_classes
from skjet.metrics._rejection import weighted_auc
from skjet.metrics._uncertainty import rejection_interval

_JETCLASS_EFFICIENCIES = dict.fromkeys(("Hbb", "Hcc", "Hgg", "H4q"), 0.5)
_JETCLASS_EFFICIENCIES |= {"Hqql": 0.99, "Tbqq": 0.5, "Tbl": 0.995, "Wqq": 0.5, "Zqq": 0.5}


def tagging_report(
    taggers: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
    signal_efficiency: Any = None,
    classes: Sequence[Any] | None = None,
) -> pd.DataFrame:
    """Accuracy, AUC, rejections and per-class efficiencies, with a row for each tagger.

    With JetClass's labels the defaults are its conventions: every class against QCD, at 50%
    efficiency but for Hqql (99%) and Tbl (99.5%).

    Parameters
    ----------
    taggers : fitted classifier, or dict from name to one
        In a dict, an array of probabilities may stand for a classifier, and a list of either
        for repeated trainings, which get a row each.
    X : jets, or None if only probabilities are given
    y : array-like of shape (n_jets,)
    sample_weight : array-like of shape (n_jets,), optional
    signal : label or list of labels, optional
        Each gets its own rejections. By default label 1, or else all that are not background.
    background : label, list of labels or dict, optional
        As in :func:`discriminant`.
    signal_efficiency : float, list of float, or dict from signal to those, optional
        By default 0.5 and 0.3 for one signal, and 0.5 for several.
    classes : sequence, optional
        The labels of the probabilities' columns; by default the sorted labels of ``y``.

    Returns
    -------
    report : DataFrame
        ``accuracy``; ``auc``, the mean over all pairs among the signals and backgrounds; ``rej50``
        and its uncertainty ``rej50_error``, prefixed by the class if there are several signals; and
        ``efficiency_<class>``, the share of each class that is given its own label.

    Examples
    --------
    >>> from skjet.metrics import tagging_report
    >>> p = [[0.1, 0.9], [0.2, 0.8], [0.3, 0.7], [0.9, 0.1]]
    >>> tagging_report({"mine": p}, None, [0, 1, 1, 0]).loc["mine", ["auc", "rej50"]].tolist()
    [0.5, 2.0]
    """
    y = check_label_column(y)
    weight, labels = check_weights(weights_of(X, sample_weight), len(y)), np.unique(y)
    points, background = rejection_points(labels, signal, background, signal_efficiency)
    taggers = taggers if isinstance(taggers, Mapping) else {_name(taggers): taggers}
    rows = {}
    for name, entry in taggers.items():
        for run, tagger in enumerate(entry if _is_repeated(entry) else [entry]):
            if hasattr(tagger, "classes_"):
                columns, scores = np.asarray(tagger.classes_), class_scores(tagger, X)
            else:
                columns = labels if classes is None else np.asarray(classes)
                scores = logarithms(tagger, columns)
            if unknown := [label for label in labels.tolist() if label not in columns.tolist()]:
                raise ValueError(
                    f"y has the labels {unknown}, but {name!r} has {columns.tolist()}."
                )
            if len(scores) != len(y):
                raise ValueError(f"{name!r} scored {len(scores)} jets, but y has {len(y)} labels.")
            cuts = hasattr(
                tagger, "_decide"
            )  # working points, whose predictions are not the argmax
            predicted = tagger._decide(X, scores) if cuts else columns[scores.argmax(axis=1)]
            rows[name, run] = _row(
                y, predicted == y, weight, labels, scores, columns, points, background
            )
    report = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["tagger", "run"]))
    return report if any(map(_is_repeated, taggers.values())) else report.droplevel("run")


def median_and_spread(report: pd.DataFrame) -> pd.DataFrame:
    """The median and standard deviation of each figure over a report's repeated trainings.

    The columns are pairs such as ``("rej50", "median")`` and ``("rej50", "std")``.
    """
    figures = report[[name for name in report.columns if not name.endswith("_error")]]
    return figures.groupby(level="tagger", sort=False).agg(["median", "std"])


def _name(tagger: Any) -> str:
    tagger = tagger[0] if isinstance(tagger, list) else tagger
    return type(tagger[-1] if hasattr(tagger, "steps") else tagger).__name__


def _is_repeated(entry: Any) -> bool:
    return isinstance(entry, list | tuple) and (
        hasattr(entry[0], "predict") or np.ndim(entry[0]) == 2
    )


def rejection_points(
    labels: np.ndarray, signal: Any, background: Any, efficiency: Any
) -> tuple[dict[Any, list[float]], Any]:
    """The efficiencies of each signal, and the background."""
    known = labels.tolist()
    is_jetclass = "QCD" in known and set(known) <= {"QCD", *_JETCLASS_EFFICIENCIES}
    if is_jetclass and background is None:
        background = "QCD"
    if signal is None and background is not None:
        order = _JETCLASS_EFFICIENCIES if is_jetclass else known
        signal = [label for label in order if label in known and label not in as_list(background)]
    signals, backgrounds = resolve_classes(labels, signal, background)
    if efficiency is None:
        efficiency = [0.5] if len(signals) > 1 else [0.5, 0.3]
        efficiency = _JETCLASS_EFFICIENCIES if is_jetclass and len(known) > 2 else efficiency
    by_signal = (
        efficiency if isinstance(efficiency, Mapping) else dict.fromkeys(signals, efficiency)
    )
    if by_signal is not _JETCLASS_EFFICIENCIES and not set(by_signal) <= set(signals):
        raise ValueError(
            f"signal_efficiency names {list(by_signal)}, but the signals are {signals}."
        )
    points = {label: as_list(by_signal.get(label, 0.5)) for label in signals}
    return points, backgrounds if background is None else background


def rejection_name(points: Mapping, signal: Any, efficiency: float) -> str:
    return f"{signal}_" * (len(points) > 1) + f"rej{100 * efficiency:g}"


def _row(
    y: np.ndarray,
    correct: np.ndarray,
    weight: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    columns: np.ndarray,
    points: dict[Any, list[float]],
    background: Any,
) -> dict[str, float]:
    rows = {label: np.flatnonzero(y == label) for label in labels.tolist()}
    row = {
        "accuracy": np.average(correct, weights=weight),
        "auc": _auc({c: rows[c] for c in (*points, *as_list(background))}, weight, scores, columns),
    }
    for signal, efficiencies in points.items():
        score = log_ratio(scores, columns, signal, background)
        for efficiency in efficiencies:
            classes = {"signal": signal, "background": background}
            value, low, high = rejection_interval(y, score, efficiency, weight, **classes)
            name = rejection_name(points, signal, efficiency)
            row |= {name: value, f"{name}_error": (high - low) / 2}
    return row | {
        f"efficiency_{c}": np.average(correct[r], weights=weight[r]) for c, r in rows.items()
    }


def _auc(
    rows: dict[Any, np.ndarray], weight: np.ndarray, scores: np.ndarray, columns: np.ndarray
) -> float:
    """Hand and Till's mean over pairs of classes, which JetClass quotes."""
    # Classes that the test set lacks are left out, so that two labels give their own discriminant.
    scores, areas = scores[:, [columns.tolist().index(label) for label in rows]], []
    for column, label in enumerate(rows):
        # The odds rank jets as the class's probability does.
        odds = scores[:, column] - logsumexp(np.delete(scores, column, axis=1), axis=1)
        for other in rows.keys() - {label}:
            pair = np.concatenate([rows[label], rows[other]])
            is_signal = np.arange(len(pair)) < len(rows[label])
            areas.append(weighted_auc(is_signal, odds[pair], weight[pair]))
    return float(np.mean(areas))
