"""Scorers that take the signal class from ``classes_`` by name, never by position."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skjet._jets.per_jet import weights_of
from skjet._jets.variables import jet_variable
from skjet.metrics._discriminant import class_factors, class_scores, log_ratio
from skjet.metrics._labels import resolve_classes
from skjet.metrics._rejection import (
    background_rejection,
    efficiency_at_mistag,
    significance_improvement,
    weighted_auc,
)
from skjet.metrics._sample import check_efficiency
from skjet.metrics._sculpting import mass_sculpting

_STOPS = "The fault is in the scorer or its jets, not in one candidate, so a search stops here."


def make_rejection_scorer(
    signal_efficiency: float = 0.5, signal: Any = None, background: Any = None
) -> "Scorer":
    """A ``scoring=`` argument that gives :func:`background_rejection`.

    Jets are ranked by :func:`discriminant`. With metadata routing it asks for ``sample_weight``.
    An error that no candidate could avoid, such as a misspelt signal, stops a search or a
    cross-validation whatever its ``error_score``.

    Parameters
    ----------
    signal_efficiency : float in (0, 1], default=0.5
    signal : label or list of labels, optional
        Required unless the labels are 0 and 1, or booleans.
    background : label, list of labels or dict, optional
        By default, all the others. Jets of neither kind are ignored. A dict gives each class's
        factor in the discriminant.

    Examples
    --------
    >>> from skjet.metrics import make_rejection_scorer
    >>> scoring = {name: make_rejection_scorer(0.5, name, "QCD") for name in ("Hbb", "Tbqq")}
    """
    check_efficiency(signal_efficiency)
    return Scorer(
        background_rejection, signal, background, {"signal_efficiency": signal_efficiency}
    )


def make_efficiency_scorer(
    mistag_rate: float = 0.01, signal: Any = None, background: Any = None
) -> "Scorer":
    """As :func:`make_rejection_scorer`, for :func:`efficiency_at_mistag`."""
    check_efficiency(mistag_rate, "mistag_rate")
    return Scorer(efficiency_at_mistag, signal, background, {"mistag_rate": mistag_rate})


def make_auc_scorer(signal: Any = None, background: Any = None) -> "Scorer":
    """As :func:`make_rejection_scorer`, for :func:`weighted_auc`."""
    return Scorer(weighted_auc, signal, background)


def make_significance_scorer(
    signal_efficiency: float | None = None, signal: Any = None, background: Any = None
) -> "Scorer":
    """As :func:`make_rejection_scorer`, for :func:`significance_improvement`."""
    if signal_efficiency is not None:
        check_efficiency(signal_efficiency)
    options = {"signal_efficiency": signal_efficiency}
    return Scorer(significance_improvement, signal, background, options)


def make_sculpting_scorer(
    variable: Any = "mass", signal: Any = None, background: Any = None, **options: Any
) -> "Scorer":
    """As :func:`make_rejection_scorer`, for *minus* :func:`mass_sculpting`, so that more is better.

    ``variable`` is as in :func:`skjet.jet_variable`. ``options`` are ``mistag_rate``,
    ``signal_efficiency`` and ``bins``.
    """
    return Scorer(_minus_sculpting, signal, background, options, {"mass": variable})


def _minus_sculpting(*args: Any, **kwargs: Any) -> float:
    return -mass_sculpting(*args, **kwargs)


@contextmanager
def stopping_searches() -> Iterator[None]:
    """Let an error through ``error_score``, which would make the first candidate the winner.

    scikit-learn turns a scorer's exception into a warning that quotes it. A filter for that one
    warning turns it back, in whichever process scores. scikit-learn drops the filter with the task.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, Warning):  # which the caller chose to raise, for this candidate
            error.add_note(_STOPS)
            warnings.filterwarnings("error", f"(?s)Scoring failed.*{re.escape(_STOPS)}")
        raise


class WeightRouting:
    """How a scorer gets its weights: from scikit-learn, or else from the jets."""

    weight_request: bool | str | None

    def _weights(self, X: Any, sample_weight: Any) -> Any:
        return sample_weight if self.weight_request is False else weights_of(X, sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Turn weighting off with False, or give the name under which the weights are routed."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Searches ask this of every scorer when metadata routing is off."""
        return True


@dataclass(eq=False)
class Scorer(WeightRouting):
    """A metric of labels and scores, as a function of an estimator and jets."""

    metric: Callable[..., float]
    signal: Any
    background: Any
    options: dict[str, Any] = field(default_factory=dict)
    #: The metric's arguments that are variables of the jets.
    variables: dict[str, Any] = field(default_factory=dict)
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        with stopping_searches():
            classes = np.asarray(estimator.classes_)
            class_factors(classes, self.signal, self.background)  # refuses before the slow part
            signal, _ = resolve_classes(classes, self.signal, self.background)
            arguments = {name: jet_variable(X, given) for name, given in self.variables.items()}
            arguments |= self.options | {"sample_weight": self._weights(X, sample_weight)}
        # These failures are the candidate's own, and leave the others to compete.
        score = log_ratio(class_scores(estimator, X), classes, self.signal, self.background)
        if (bad := np.isnan(score)).any():
            raise ValueError(f"The score of jet {bad.argmax()} is NaN. Did the training diverge?")
        with stopping_searches():
            return self.metric(
                y_true, score, signal=signal, background=self.background, **arguments
            )
