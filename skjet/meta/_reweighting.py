"""Weights that give all classes the same kinematics."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skjet._archive.state import PlainState
from skjet._jets.variables import are_stored, as_in_fit, jet_variable
from skjet._utils.sklearn_private import Interval
from skjet.meta._base import Labelled, MetaClassifier
from skjet.metrics._binning import grid_index, grid_shape, make_edges, per_variable
from skjet.metrics._sample import Sample

_NOTABLE_LOSS = 0.1  # of a class's weight
_CONSTRAINTS = {
    "bins": [Interval(Integral, 1, None, closed="left"), "array-like"],
    "max_factor": [Interval(Real, 1, None, closed="left")],
}


@dataclass(repr=False, eq=False)
class JetReweighter(PlainState, BaseEstimator):
    """Learn weights under which every class has the same spectrum, and its old total weight.

    The classes always end up alike, so a tagger cannot tell them apart by these variables. Where a
    class has too few jets for the target, the spectrum is lowered for all of them; in a bin that a
    class lacks, it is zero. To train with the weights, use :class:`ReweightedClassifier`.

    Parameters
    ----------
    variables : variable or list of variables, default="pt"
        As in :func:`skjet.jet_variable`.
    bins : int, edges, or a list with one of them for each variable, default=20
        A number divides the central 99% of the jets evenly. The outer bins are open.
    reference : label, optional
        The class whose spectrum is the target. By default all bins get the same weight.
    max_factor : float, default=20
        The largest factor, unless the classes overlap in less than 1/``max_factor`` of their jets.

    Attributes
    ----------
    classes_ : ndarray
    edges_ : list of ndarray
    factors_ : ndarray of shape (n_classes, \\*bins)

    Examples
    --------
    >>> import numpy as np
    >>> from skjet import JetReweighter
    >>> pt, y = np.array([[1.0], [1], [1], [3], [1], [3]]), [0, 0, 0, 0, 1, 1]
    >>> JetReweighter(0, [0, 2, 4]).fit(pt, y).weights(pt, y).round(2)
    array([0.67, 0.67, 0.67, 2.  , 1.  , 1.  ])
    """

    variables: Any = "pt"
    bins: Any = 20
    _: KW_ONLY
    reference: Any = None
    max_factor: float = 20.0

    _parameter_constraints: ClassVar[dict] = _CONSTRAINTS
    __metadata_request__fit: ClassVar[dict] = {"sample_weight": True}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Histogram each class."""
        self._validate_params()
        jets, (variables, bins) = (
            Labelled.checked(X, y, sample_weight),
            per_variable(self.variables, self.bins),
        )
        classes, label = np.unique(jets.y, return_inverse=True)
        totals = np.bincount(label, jets.weight)
        if (totals <= 0).any():
            raise ValueError("Each class needs a positive total weight. Check sample_weight.")
        columns = [jet_variable(jets.X, variable) for variable in variables]
        balanced = jets.weight / totals[label]
        edges = [
            make_edges(Sample(x, balanced), n, True) for x, n in zip(columns, bins, strict=True)
        ]
        cell, n_cells = grid_index(columns, edges), int(np.prod(grid_shape(edges)))
        shares = np.bincount(label * n_cells + cell, balanced, len(classes) * n_cells)
        shares = shares.reshape(len(classes), n_cells)
        target = _capped(self._target(shares, classes), self.max_factor * shares.min(axis=0))
        used = target > 1e-12  # negative weights can cancel in a bin
        _check_overlap(shares[:, used].sum(axis=1), classes, variables)
        factors = np.zeros_like(shares)
        factors[:, used] = target[used] / target[used].sum() / shares[:, used]
        self.classes_, self.variables_, self.edges_ = classes, variables, edges
        self.stored_ = are_stored(jets.X, variables)
        self.factors_ = factors.reshape(len(classes), *grid_shape(edges))
        return self

    def weights(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """``sample_weight`` times each jet's factor."""
        check_is_fitted(self)
        jets = Labelled.checked(X, y, sample_weight)
        if unknown := set(np.unique(jets.y).tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"y has labels {unknown} that are not among {self.classes_.tolist()}.")
        cell = grid_index(as_in_fit(jets.X, self.variables_, self.stored_), self.edges_)
        factors = self.factors_.reshape(len(self.classes_), -1)
        return jets.weight * factors[np.searchsorted(self.classes_, jets.y), cell]

    def _target(self, shares: np.ndarray, classes: np.ndarray) -> np.ndarray:
        if self.reference is None:
            return np.full(shares.shape[1], 1 / max((shares.min(axis=0) > 0).sum(), 1))
        if self.reference not in classes.tolist():
            raise ValueError(f"reference={self.reference!r} is not among {classes.tolist()}.")
        return shares[classes.tolist().index(self.reference)]


@dataclass(repr=False, eq=False)
class ReweightedClassifier(MetaClassifier):
    """Train a classifier with the weights of a :class:`JetReweighter`.

    The weights are learned in ``fit``, so in a search they come from each training fold alone.
    They multiply ``sample_weight`` in training and validation; scorers do not see them.

    Parameters
    ----------
    estimator : classifier or pipeline
        Its last step must take ``sample_weight``.
    variables, bins, reference, max_factor
        As in :class:`JetReweighter`.

    Attributes
    ----------
    estimator_ : fitted classifier
    reweighter_ : JetReweighter
    """

    variables: Any = "pt"
    bins: Any = 20
    _: KW_ONLY
    reference: Any = None
    max_factor: float = 20.0

    _parameter_constraints: ClassVar[dict] = MetaClassifier._parameter_constraints | _CONSTRAINTS

    def _fit(self, train: Labelled, valid: Labelled | None) -> dict[str, Any]:
        inner = [self.estimator, *self.estimator.get_params().values()]
        if any(isinstance(step, MetaClassifier) and hasattr(step, "holdout") for step in inner):
            raise ValueError(
                "Thresholds would be set on the reweighted spectrum, and miss their rates on the "
                "real one. Put ReweightedClassifier inside the working points or DDT."
            )
        reweighter = JetReweighter(
            **{n: getattr(self, n) for n in JetReweighter._get_param_names()}
        )
        reweighter.fit(train.X, train.y, train.weight)

        def weighted(jets: Labelled) -> Labelled:
            return replace(jets, given_weight=reweighter.weights(jets.X, jets.y, jets.weight))

        estimator = self._fit_inner(weighted(train), valid and weighted(valid))
        return {"estimator_": estimator, "reweighter_": reweighter}


def _capped(target: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """The target, cut off at the caps and scaled up elsewhere to a sum of one if it can be."""
    caps = np.where(target > 0, caps.clip(min=0), 0)
    if caps.sum() <= 1:
        return caps
    result, free = caps.copy(), caps > 0
    while True:
        result[free] = target[free] * (1 - caps[~free].sum()) / target[free].sum()
        if not (over := free & (result > caps)).any():
            return result
        result[over], free = caps[over], free & ~over


def _check_overlap(kept: np.ndarray, classes: np.ndarray, variables: list) -> None:
    if not kept.any():
        raise ValueError(f"No bin of {variables} has jets of every class. Use fewer bins.")
    if kept.min() < 1 - _NOTABLE_LOSS:
        warnings.warn(
            f"{1 - kept.min():.0%} of class {classes.tolist()[kept.argmin()]!r} lies in bins of "
            f"{variables} that another class lacks, and gets no weight. Wider bins keep more.",
            stacklevel=3,
        )
