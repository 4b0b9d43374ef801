"""Labels, weights and the validation split."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skjet._training.data import Examples, InputRows
from skjet._utils.validation import check_label_column, check_weights


def check_labels(y: Any, n_rows: int, names: tuple[str, str] = ("X", "y")) -> np.ndarray:
    if y is None:
        raise ValueError(f"fit requires {names[1]} to be passed, but the target y is None.")
    y = check_label_column(y, names[1])
    if y.ndim == 2 and y.shape[1] > 1:
        raise ValueError(
            f"{names[1]} has shape {y.shape}, but one label per jet is needed. For one-hot "
            f"labels, pass {names[1]}.argmax(axis=1)."
        )
    y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"{names[0]} has {n_rows} jets but {names[1]} has {len(y)} labels: inconsistent "
            "numbers of samples. Apply the same selection to both."
        )
    check_classification_targets(y)
    return y


def find_classes(y: np.ndarray) -> np.ndarray:
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()}. Training needs jets of at least two; "
            "if they come from several files, combine them first."
        )
    return classes


def examples(
    inputs: InputRows, y: np.ndarray, sample_weight: Any, classes: np.ndarray, suffix: str = ""
) -> Examples:
    """The rows with a weight other than zero, labelled by their index in ``classes``."""
    present = np.unique(y)
    index = {label: i for i, label in enumerate(classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in index]:
        raise ValueError(f"y{suffix} has labels {unknown} that are not among {list(index)}.")
    encoded = np.array([index[label] for label in present.tolist()], np.int64)
    encoded = encoded[np.searchsorted(present, y)]  # a third of return_inverse's memory
    weight = check_weights(sample_weight, len(y), f"sample_weight{suffix}")
    return Examples(inputs, np.flatnonzero(weight), encoded, weight)


def prepare(
    training: Examples,
    valid: Examples | None,
    classes: np.ndarray,
    class_weight: Any,
    validation_fraction: float | None,
    seed: int,
) -> tuple[Examples, Examples | None]:
    """Hold out validation rows unless there are some, and give both sets their final weights."""
    factors = _class_factors(class_weight, classes, training.y, training.weight)
    if valid is None and validation_fraction is not None:
        kept, held_out = _split(training.rows, training.y, validation_fraction, seed)
        training = replace(training, rows=kept)
        valid = replace(training, rows=held_out) if len(held_out) else None
    return (
        _weighted(training, factors, "training"),
        None if valid is None else _weighted(valid, factors, "validation"),
    )


def _class_factors(
    class_weight: Any, classes: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """The factor on each class's weights. ``"balanced"`` equalises their sums."""
    totals = np.bincount(y, weight, minlength=len(classes))
    if not weight.any():
        raise ValueError("All sample weights are zero. At least two classes need some weight.")
    if absent := classes[np.bincount(y, minlength=len(classes)) == 0].tolist():
        raise ValueError(
            f"y has no jets of the classes {absent}, which warm_start keeps. To train on other "
            "classes, fine-tune with pretrained=."
        )
    if (totals <= 0).any():
        raise ValueError(
            f"The weights of class {classes.tolist()[totals.argmin()]!r} sum to {totals.min():g}. "
            "Each class needs a positive total; drop the class or correct sample_weight."
        )
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.mean() / totals
    labels = classes.tolist()
    factors = np.array([class_weight.get(label, 1.0) for label in labels], float)
    if not (set(class_weight) <= set(labels) and np.isfinite(factors).all() and factors.min() > 0):
        raise ValueError(
            f"class_weight must map labels among {labels} to positive numbers; got {class_weight}."
        )
    return factors


def _weighted(examples: Examples, factors: np.ndarray, name: str) -> Examples:
    """Weights of mean one. Dividing by a batch's own sum would fail where weights cancel."""
    weight = examples.weight * factors[examples.y]
    if (total := weight[examples.rows].sum()) <= 0:
        raise ValueError(
            f"The weights of the {len(examples)} {name} jets do not have a positive sum. Use more "
            "jets, or train without validation: validation_fraction=None."
        )
    return replace(examples, weight=(weight * (len(examples) / total)).astype(np.float32))


def _split(rows: np.ndarray, y: np.ndarray, fraction: float, seed: int) -> tuple[np.ndarray, ...]:
    """Training and validation rows, stratified. Every class keeps a jet to train on."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    held_out = np.zeros(len(y), bool)
    for label in np.unique(y[rows]):
        members = shuffled[y[shuffled] == label]
        held_out[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return rows[~held_out[rows]], rows[held_out[rows]]
