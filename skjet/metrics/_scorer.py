"""Scorers that take the signal class from ``classes_`` by name, never by position."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skjet.metrics._labels import resolve_classes
from skjet.metrics._rejection import background_rejection, check_efficiency


def make_rejection_scorer(
    signal_efficiency: float = 0.5, signal: Any = None, background: Any = None
) -> "RejectionScorer":
    """A ``scoring=`` argument that gives :func:`background_rejection`.

    Jets are ranked by p_S / (p_S + p_B). With metadata routing it asks for ``sample_weight``.

    Parameters
    ----------
    signal_efficiency : float in (0, 1], default=0.5
    signal : label or list of labels, optional
        Required unless the labels are 0 and 1, or booleans.
    background : label or list of labels, optional
        By default, all the others. Jets of neither kind are ignored.

    Examples
    --------
    >>> from skjet.metrics import make_rejection_scorer
    >>> scoring = {name: make_rejection_scorer(0.5, name, "QCD") for name in ("Hbb", "Tbqq")}
    """
    check_efficiency(signal_efficiency)
    return RejectionScorer(signal_efficiency, signal, background)


@dataclass(eq=False)
class RejectionScorer:
    """See :func:`make_rejection_scorer`."""

    signal_efficiency: float
    signal: Any
    background: Any
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        classes = np.asarray(estimator.classes_)
        signal, background = resolve_classes(classes, self.signal, self.background)
        score = log_odds(estimator, X, np.isin(classes, signal), np.isin(classes, background))
        return background_rejection(
            y_true,
            score,
            self.signal_efficiency,
            sample_weight,
            signal=signal,
            background=self.background,
        )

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


def log_odds(estimator: Any, X: Any, signal: np.ndarray, background: np.ndarray) -> np.ndarray:
    """ln(p_S / p_B) for masks over ``classes_``. Unlike p_S, it does not saturate."""
    if len(signal) == 2 and hasattr(estimator, "decision_function"):
        return np.asarray(estimator.decision_function(X), np.float64) * (1 if signal[1] else -1)
    probabilities = np.asarray(estimator.predict_proba(X), np.float64)
    tiny = np.finfo(np.float64).tiny
    p_signal, p_background = (probabilities[:, mask].sum(1) + tiny for mask in (signal, background))
    return np.log(p_signal) - np.log(p_background)
