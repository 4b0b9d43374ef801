"""Figures of merit for what a network says of each track: its origin and its vertex."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import pandas as pd

from skjet._utils.validation import as_floats, check_weights
from skjet.metrics._sample import check_efficiency


class VertexFinding(NamedTuple):
    """The share of true secondary vertices that are found, and of predicted ones that are true."""

    efficiency: float
    purity: float


def track_origin_report(
    y_true: Any, y_pred: Any, sample_weight: Any = None, *, names: Mapping[int, str] | None = None
) -> pd.DataFrame:
    """The efficiency and purity of each class of tracks.

    Parameters
    ----------
    y_true : jagged array of integers, of shape (n_jets, var)
        Tracks whose class is negative, None or NaN are left out.
    y_pred : jagged array of integers, of the same shape
        A track without a prediction counts as wrong.
    sample_weight : array-like of shape (n_jets,), optional
        Each track has its jet's weight.
    names : dict, optional
        Names for the rows, by class.

    Returns
    -------
    report : DataFrame
        For each class, ``efficiency`` (the share of its tracks that are given its label),
        ``purity`` (the share of tracks with its label that belong to it) and the number of its
        ``tracks``. A share of nothing is NaN. The efficiency in the last row, ``"all"``, is the
        accuracy.

    Examples
    --------
    >>> from skjet.metrics import track_origin_report
    >>> track_origin_report([[0, 0, 1], [1, -1]], [[0, 1, 1], [1, 0]], names={0: "primary", 1: "b"})
             efficiency    purity  tracks
    primary        0.50  1.000000       2
    b              1.00  0.666667       2
    all            0.75  0.750000       4
    """
    jet, true, predicted, weight = _known_tracks(y_true, y_pred, sample_weight)
    weight = weight[jet]
    classes, index = np.unique([true, predicted], return_inverse=True)
    right = np.bincount(index[0], weight * (true == predicted), len(classes))
    of_class, labelled = (np.bincount(i, weight, len(classes)) for i in index)
    sums = np.stack([right, of_class, labelled, np.bincount(index[0], minlength=len(classes))])
    sums = sums[:, classes >= 0]
    right, of_class, labelled, tracks = np.column_stack([sums, sums.sum(axis=1)])
    columns = {"efficiency": _share(right, of_class), "purity": _share(right, labelled)}
    rows = [(names or {}).get(label, label) for label in classes[classes >= 0].tolist()]
    return pd.DataFrame(columns | {"tracks": tracks.astype(int)}, [*rows, "all"])


def vertex_finding(
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    *,
    primary: int | None = 0,
    min_share: float = 0.65,
    min_purity: float = 0.5,
) -> VertexFinding:
    """The efficiency and purity of secondary vertices, by the criteria of ATLAS's GN2.

    A predicted vertex matches a true one if it holds at least 65% of the true one's tracks, and
    these are at least 50% of its own. The true primary vertex is left out, and so is the predicted
    one that matches it. A secondary vertex, true or predicted, needs at least two tracks.

    Parameters
    ----------
    y_true : jagged array of integers, of shape (n_jets, var)
        The index of each track's vertex within its jet. Tracks whose index is negative, None or
        NaN are left out.
    y_pred : jagged array of integers, of the same shape
        In any numbering; −1 or None for a track in no vertex.
    sample_weight : array-like of shape (n_jets,), optional
        Each vertex has its jet's weight.
    primary : int or None, default=0
        The true index of the primary vertex, or None if all are secondary.
    min_share, min_purity : float, default=0.65 and 0.5

    Returns
    -------
    efficiency, purity : float
        NaN if there is no true vertex, or no predicted one.

    Examples
    --------
    >>> from skjet.metrics import vertex_finding
    >>> vertex_finding([[0, 0, 1, 1, 1, 2, 2]], [[5, 5, 3, 3, -1, -1, -1]])
    VertexFinding(efficiency=0.5, purity=1.0)
    """
    check_efficiency(min_share, "min_share")
    check_efficiency(min_purity, "min_purity")
    jet, true, predicted, weight = _known_tracks(y_true, y_pred, sample_weight)
    real, found = _Groups.of(jet, true), _Groups.of(jet, predicted)
    overlaps = _Groups.of(real.of_track, found.of_track)
    i, j, shared = overlaps.owner, overlaps.index, overlaps.size
    matches = (shared / real.size[i] >= min_share) & (shared / found.size[j] >= min_purity)
    matches &= found.index[j] >= 0

    is_primary = real.index == (-1 if primary is None else primary)
    real_counts, found_counts = (real.size > 1) & ~is_primary, (found.size > 1) & (found.index >= 0)
    found_counts[j[matches & is_primary[i]]] = False
    matches &= real_counts[i] & found_counts[j]
    return VertexFinding(
        *(
            float(_share(weight[x.owner[np.unique(k[matches])]].sum(), weight[x.owner[all_]].sum()))
            for x, k, all_ in ((real, i, real_counts), (found, j, found_counts))
        )
    )


class _Groups(NamedTuple):
    """The tracks that share an owner, such as a jet, and an index within it."""

    owner: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    size: np.ndarray
    of_track: np.ndarray

    @classmethod
    def of(cls, owner: np.ndarray, index: np.ndarray) -> "_Groups":
        indices, rank = np.unique(index, return_inverse=True)
        keys, of_track, size = np.unique(
            owner * len(indices) + rank, return_inverse=True, return_counts=True
        )
        return cls(keys // len(indices), indices[keys % len(indices)], size, of_track)


def track_indices(given: Any, name: str) -> np.ndarray:
    """A flat array as int64, with −1 for whatever is missing."""
    try:
        values = as_floats(given)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold one integer for each track.") from None
    values = np.where(np.isnan(values), -1, values)
    if (bad := (values != np.rint(values)) | np.isinf(values)).any():
        raise ValueError(
            f"{name} must hold one integer for each track, but has {values[bad][0]}. Pass classes "
            "or vertex indices, not probabilities."
        )
    return np.maximum(values, -1).astype(np.int64)


def _known_tracks(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[np.ndarray, ...]:
    """The jet, truth and prediction of each track that has a truth; and the jets' weights."""
    (counts, true), (others, predicted) = _flat(y_true, "y_true"), _flat(y_pred, "y_pred")
    if len(counts) != len(others):
        raise ValueError(f"y_true has {len(counts)} jets, but y_pred has {len(others)}.")
    if (bad := counts != others).any():
        jet = bad.argmax()
        raise ValueError(
            f"Jet {jet} has {counts[jet]} tracks in y_true but {others[jet]} in y_pred. Both must "
            "list the same particles in the same order."
        )
    known = true >= 0
    if not known.any():
        raise ValueError("No track has a true value: y_true is empty, negative or missing.")
    weight = check_weights(sample_weight, len(counts))
    return np.repeat(np.arange(len(counts)), counts)[known], true[known], predicted[known], weight


def _flat(given: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    is_ragged = getattr(given, "dtype", None) == np.dtype(object)
    array = ak.Array(list(given) if is_ragged else given)
    if array.ndim != 2 or array.fields:
        raise ValueError(
            f"{name} must hold a list for each jet, with one integer for each track; its type is "
            f"{array.type}. From probabilities of classes, take ak.argmax(p, axis=-1)."
        )
    counts = ak.fill_none(ak.num(array), 0).to_numpy()
    return counts, track_indices(ak.flatten(array), name)


def _share(part: Any, whole: Any) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)
