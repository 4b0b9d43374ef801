"""Class labels as indices, and their weights."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn import functional as F

from skjet._utils.chunks import chunks, distinct
from skjet.nn.packing import constant
from skjet.tasks._base import weighted_sum

MISSING = -1


def is_present(labels: np.ndarray) -> np.ndarray:
    return ~pd.isna(labels) if labels.dtype.kind in "fO" else np.ones(len(labels), bool)


def where_present(labels: np.ndarray, present: np.ndarray) -> np.ndarray:
    return labels if present.all() else labels[present]


def find_classes(labels: np.ndarray, name: str) -> np.ndarray:
    classes = distinct(labels)
    if len(classes) < 2:
        raise ValueError(
            f"{name} has only one class, {classes.tolist()}. Training needs at least two; if they "
            "come from several files, combine them first."
        )
    if classes.dtype.kind == "f" and (classes != np.round(classes)).any():
        raise ValueError(f"{name} has fractional values, so it is no label. Use a RegressionTask.")
    return classes


def class_indices(
    labels: np.ndarray, present: np.ndarray, classes: np.ndarray, name: str
) -> np.ndarray:
    """In the narrowest type that holds them."""
    found = distinct(where_present(labels, present))
    index = {label: i for i, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in index]:
        raise ValueError(f"{name} has labels {unknown} that are not among {list(index)}.")
    indices = np.full(len(present), MISSING, np.min_scalar_type(-len(classes)))
    codes = np.array([index[label] for label in found.tolist()], indices.dtype)
    for part in chunks(len(labels)):
        indices[part][present[part]] = codes[np.searchsorted(found, labels[part][present[part]])]
    return indices


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The factor on each class's weights. ``"balanced"`` equalises their sums."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.mean() / np.where(totals > 0, totals, totals.mean())
    labels = classes.tolist()
    factors = np.array([class_weight.get(label, 1.0) for label in labels], float)
    if not (set(class_weight) <= set(labels) and np.isfinite(factors).all() and factors.min() > 0):
        raise ValueError(
            f"class_weight must map labels among {labels} to positive numbers; got {class_weight}."
        )
    return factors


def cross_entropy(logits: Tensor, target: Tensor, weight: Tensor, factors: np.ndarray) -> Tensor:
    """Summed over the rows that have a label."""
    loss = F.cross_entropy(logits, target, reduction="none", ignore_index=MISSING)
    if (factors != 1).any():
        weight = weight * constant(factors, weight)[target]
    return weighted_sum(loss, weight)
