"""Finding the settings with which an imported network gives known outputs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from skjet._jets import as_jets
from skjet._utils.validation import as_floats
from skjet._weaver.outputs import Outputs
from skjet._weaver.settings import CHOICES, Settings, UntoldSettingError

_FIRST_JETS = 16  # that rule out most candidates, before the rest see all jets
_AGREEING_SHARE = 0.99  # rounding swaps two equally distant neighbours in an occasional jet
_ROUNDING = 1e-6  # of a probability in float32
_CLEAR_LEAD = 10  # the factor by which one candidate must be closer than any other


class _Candidate(NamedTuple):
    tried: dict[str, Any]
    pipeline: Pipeline


def matching_pipeline(
    build: Callable[[Settings], Pipeline],
    settings: Settings,
    outputs: Outputs,
    check: Any,
    tolerance: float,
) -> Pipeline:
    """The one pipeline, among those that the settings leave open, that passes the check."""
    candidates = list(_candidates(build, settings, {}))
    net = candidates[0].pipeline[-1]
    X, expected = _known_outputs(check, outputs.sized(net.task_.n_outputs + len(net.tasks_)))
    ranked = _ranked(candidates, X, expected, tolerance)
    scales_heads = net.architecture_.get("normformer")
    if ranked[0][0] > tolerance and scales_heads and settings.interleaved_heads is None:
        # A fork of weaver-core can leave the traces of one layout and compute the other.
        layouts = [{"interleaved_heads": value} for value in CHOICES["interleaved_heads"]]
        candidates = [c for tried in layouts for c in _candidates(build, settings, tried)]
        ranked = _ranked(candidates, X, expected, tolerance)

    (error, best), *others = ranked
    if not error <= tolerance:
        raise ValueError(
            f"The imported network misses the outputs of check by {error:.2g}"
            + (f" at best, with {best.tried}" if best.tried else "")
            + ". Compare features, pair_features, max_particles, k and the jets' units with the "
            "training's, and give the columns in weaver-core's order, computed in float32 without "
            "mixed precision. If all that agrees, the network has an option that skjet does not "
            "compute, such as activation='relu', remove_self_pair or use_counts=False."
        )
    limit = min(tolerance, _CLEAR_LEAD * max(error, _ROUNDING))
    if rivals := [rival.tried for distance, rival in others if distance <= limit]:
        raise ValueError(
            f"The jets of check cannot tell {best.tried} from {rivals[0]}. State the setting, or "
            "pass more jets, with many particles and with probabilities far from 0 and 1."
        )
    return best.pipeline


def _candidates(
    build: Callable[[Settings], Pipeline], settings: Settings, tried: dict[str, Any]
) -> Iterator[_Candidate]:
    try:
        yield _Candidate(tried, build(replace(settings, **tried)))
    except UntoldSettingError as untold:
        for value in untold.choices:
            yield from _candidates(build, settings, tried | {untold.name: value})


def _ranked(
    candidates: list[_Candidate], X: Any, expected: np.ndarray, tolerance: float
) -> list[tuple[float, _Candidate]]:
    """The plausible candidates, or else the closest, by their distance from the outputs."""
    units = np.maximum(np.abs(expected).mean(axis=0), 1)  # which is 1 for probabilities

    def distance(candidate: _Candidate, rows: slice, share: float) -> float:
        errors = (np.abs(_outputs(candidate.pipeline, X[rows]) - expected[rows]) / units).max(
            axis=1
        )
        return float(np.quantile(np.nan_to_num(errors, nan=1.0), share, method="higher"))

    typical = np.array([distance(c, slice(_FIRST_JETS), 0.5) for c in candidates])
    plausible = [candidates[i] for i in np.flatnonzero(typical <= max(tolerance, typical.min()))]
    distances = [distance(c, slice(None), _AGREEING_SHARE) for c in plausible]
    return [(distances[i], plausible[i]) for i in np.argsort(distances)]


def _outputs(pipeline: Pipeline, X: Any) -> np.ndarray:
    """The probabilities, then the regressed values."""
    net, jets = pipeline[-1], pipeline[:-1].transform(X)
    main = net.predict_proba(jets) if is_classifier(net) else net.predict(jets)
    further = net.predict_tasks(jets).values() if net.tasks_ else ()
    return np.column_stack([main, *(result.value for result in further)])


def _known_outputs(check: Any, outputs: Outputs) -> tuple[Any, np.ndarray]:
    """The jets, and their outputs with the classes sorted."""
    if not isinstance(check, tuple | list) or len(check) != 2:
        raise TypeError("check must be a pair: jets, and weaver-core's outputs for them.")
    X, expected, classes = as_jets(check[0]), as_floats(check[1]), list(outputs.classes or ())
    counts = {"probabilities": len(classes), "regressed values": len(outputs.targets)}
    if expected.ndim == 1 and sum(counts.values()) == 1:
        expected = expected[:, None]
    if not len(X) or expected.shape != (len(X), sum(counts.values())):
        wanted = " and then ".join(f"{n} {kind}" for kind, n in counts.items() if n)
        raise ValueError(
            f"check needs at least one jet, and {wanted} for each; got {len(X)} jets and outputs "
            f"of shape {expected.shape}."
        )
    scores, values = np.split(expected, [len(classes)], axis=1)
    if classes and not ((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=0.02)):
        raise ValueError("The rows of check's probabilities must add up to 1. Apply the softmax.")
    if not np.isfinite(values).all():
        raise ValueError("The regressed values of check must be finite.")
    return X, np.column_stack([scores[:, np.argsort(classes)], values])
