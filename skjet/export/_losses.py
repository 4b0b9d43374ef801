"""What rounding to int8 costs at the cuts that an analysis makes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skjet.meta import WorkingPointClassifier
from skjet.meta._base import Labelled
from skjet.metrics._discriminant import log_ratio
from skjet.metrics._report import rejection_name, rejection_points
from skjet.metrics._sample import Sample, split
from skjet.metrics._uncertainty import mistag_change

# Jets near a cut swap sides at random. Two more of them are within this; three need not be.
_SIGMAS = 1.5


class Change(NamedTuple):
    """A figure of which more is better, in float32 and in int8."""

    name: str
    before: float
    after: float
    is_significant: bool

    def exceeds(self, max_relative_loss: float) -> bool:
        return self.is_significant and self.after < self.before * (1 - max_relative_loss)


def rejection_changes(
    jets: Labelled, scores: list[np.ndarray], classes: np.ndarray, options: dict[str, Any]
) -> Iterator[Change]:
    """Of each rejection in the report with these options. ``scores`` has both log-probabilities."""
    given = (options.get(name) for name in ("signal", "background", "signal_efficiency"))
    points, background = rejection_points(np.unique(jets.y), *given)
    for signal, efficiencies in points.items():
        odds = (log_ratio(score, classes, signal, background) for score in scores)
        before, after = (split(jets.y, x, jets.weight, signal, background) for x in odds)
        for efficiency in efficiencies:
            name = rejection_name(points, signal, efficiency)
            yield _rejection(name, before[1], *mistag_change(before, after, efficiency))


def working_point_changes(
    jets: Labelled, scores: list[np.ndarray], step: WorkingPointClassifier
) -> Iterator[Change]:
    """Of the efficiency and the rejection at each of its thresholds, which stay as they are."""
    passes = [step._passes(jets.X, score) for score in scores]
    for name in passes[0]:
        before, after = (split(jets.y, p[name], jets.weight, *step.discriminant_) for p in passes)
        old, new, error = _rate_change(before[0], after[0])
        yield Change(f"the efficiency at {name!r}", old, new, old - new > _SIGMAS * error)
        mistags = _rate_change(before[1], after[1])
        yield _rejection(f"the rejection at {name!r}", before[1], *mistags)


def _rate_change(before: Sample, after: Sample) -> tuple[float, float, float]:
    """The shares that pass, and their difference's error, from the jets that changed sides."""
    old, new = (sample.weight * sample.score / sample.total for sample in (before, after))
    return old.sum(), new.sum(), float(np.linalg.norm(new - old))


def _rejection(name: str, backgrounds: Sample, old: float, new: float, error: float) -> Change:
    before, after = 1 / np.maximum([old, new], backgrounds.resolution)
    return Change(name, before, after, new - old > _SIGMAS * error)
