"""Weighted scores of one kind of jet, and cuts on them. Every metric is built on this."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from skjet._utils.validation import as_floats, check_label_column, check_weights
from skjet.metrics._labels import members

ROUNDING = 1e-12  # of a cumulative sum of weights, relative to their total
_PILOT = 1 << 15  # jets that tell roughly where a cut lies
_MARGIN = 0.02  # in efficiency, on either side of it
_SLIVER = 0.1  # of the mean jet's weight
_MEASURING_JETS = 25  # that give a rate to 20%, however light they are


class Cut(NamedTuple):
    """Jets above ``value`` pass, and so does ``share`` of those at it. Both may be arrays."""

    value: Any
    share: Any


@dataclass(frozen=True)
class Sample:
    score: np.ndarray
    weight: np.ndarray

    @cached_property
    def total(self) -> float:
        return float(self.weight.sum())

    @cached_property
    def effective_size(self) -> float:
        return self.total**2 / float(np.square(self.weight).sum())

    @cached_property
    def resolution(self) -> float:
        """The smallest efficiency that these jets can tell from zero.

        It is the lightest jet's share, except that a few jets of next to no weight measure nothing.
        The scores have no part in it, so it cannot change the order of two taggers.
        """
        sizes = np.abs(self.weight[self.weight != 0])
        count = min(_MEASURING_JETS, len(sizes))
        lightest = np.partition(sizes, count - 1)[:count]
        sliver = min(_SLIVER * sizes.mean(), lightest.sum())
        return min(float(max(lightest.min(), sliver)) / self.total, 1.0)

    @property
    def distinct(self) -> np.ndarray:
        """The scores that have any weight, rising."""
        return self._ranked[0][::-1]

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.score[rows], self.weight[rows])

    def cut(self, efficiency: Any, loosest: bool = False) -> Cut:
        """The tightest cut that reaches each efficiency, or the loosest that does not exceed it."""
        values, passed, _ = self._ranked
        # With negative weights the curve can cross more than once; the first crossing counts.
        reached = np.maximum.accumulate(passed[1:]) / passed[-1]
        target = np.multiply(efficiency, 1 + ROUNDING if loosest else 1 - ROUNDING)
        index = np.minimum(np.searchsorted(reached, target), len(values) - 1)
        before, step = passed[index], passed[index + 1] - passed[index]
        return Cut(values[index], np.clip((efficiency * passed[-1] - before) / step, 0, 1))

    def quantile(self, share_below: Any) -> np.ndarray:
        return self.cut(1 - np.asarray(share_below)).value

    def efficiency(self, cut: Cut) -> np.ndarray:
        return self._passing(self._ranked[1], cut) / self.total

    def trials(self, cut: Cut) -> np.ndarray:
        """The number of unweighted jets that would measure this cut's efficiency as precisely."""
        return effective_trials(
            self.efficiency(cut), self.squares(cut), self._ranked[2][-1], self.total
        )

    def squares(self, cut: Cut) -> np.ndarray:
        """Σw² of the jets that pass."""
        return self._passing(self._ranked[2], cut)

    def passes(self, cut: Cut) -> np.ndarray:
        """For each jet 1, 0 or the cut's share."""
        return np.where(self.score == cut.value, cut.share, self.score > cut.value)

    def near_efficiency(self, efficiency: float) -> Self:
        """A small sample with the same cut at this efficiency, which saves sorting a large one."""
        if len(self.score) < 4 * _PILOT:
            return self
        pilot = self.take(np.arange(0, len(self.score), len(self.score) // _PILOT))
        if pilot.total <= 0:
            return self
        high, low = pilot.cut(np.clip(efficiency + np.array([-_MARGIN, _MARGIN]), 1e-9, 1)).value
        near = self.between(low, np.inf if self.weight.min() < 0 else high)
        return near if low <= near.cut(efficiency).value <= high else self

    def between(self, low: float, high: float) -> Self:
        """The jets in this range, with all those on either side of it merged into one."""
        above, below = self.score > high, self.score < low
        inside = self.take(np.flatnonzero(above == below))
        merged = [np.einsum("i,i", self.weight, side) for side in (above, below)]
        edges = np.nextafter([high, low], [np.inf, -np.inf])
        return type(self)(np.append(inside.score, edges), np.append(inside.weight, merged))

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct scores, falling; and Σw and Σw² above each, and lastly of all."""
        ranked = self.take(np.argsort(self.score)[::-1])
        ranked = ranked.take(np.flatnonzero(ranked.weight)) if not self.weight.all() else ranked
        ends = np.flatnonzero(np.append(ranked.score[1:] != ranked.score[:-1], True))
        sums, squares = (
            np.append(0, np.cumsum(w)[ends]) for w in (ranked.weight, ranked.weight**2)
        )
        return ranked.score[ends], sums, squares

    def _passing(self, sums: np.ndarray, cut: Cut) -> np.ndarray:
        rising = self.distinct
        above = sums[len(rising) - np.searchsorted(rising, cut.value, "right")]
        at = sums[len(rising) - np.searchsorted(rising, cut.value, "left")]
        return above + cut.share * (at - above)


def effective_trials(p: Any, passing_squares: Any, squares: Any, total: Any) -> np.ndarray:
    """p(1 − p) over the variance of a weighted efficiency p, given Σw² of passing and all jets."""
    spread = passing_squares * (1 - p) ** 2 + (squares - passing_squares) * p**2
    inside = (p > ROUNDING) & (p < 1 - ROUNDING)
    return total**2 * np.where(inside, p * (1 - p), 1) / np.where(inside, spread, squares)


def split(
    y_true: Any, y_score: Any, sample_weight: Any, signal: Any, background: Any
) -> tuple[Sample, Sample]:
    """The signal and the background."""
    y_true = check_label_column(y_true, "y_true")
    score = check_values(y_score, y_true, "y_score")
    weight = None if sample_weight is None else check_weights(sample_weight, len(score))
    is_signal, is_background = members(y_true, signal, background)
    return _sample(score, weight, is_signal, "signal"), _sample(
        score, weight, is_background, "background"
    )


def check_values(values: Any, y_true: np.ndarray, name: str) -> np.ndarray:
    values = as_floats(values)
    if y_true.ndim != 1 or values.shape != y_true.shape:
        raise ValueError(
            f"y_true and {name} need one value per jet, but have shapes {y_true.shape} and "
            f"{values.shape}. From predict_proba, pass the signal's column."
        )
    if (bad := np.isnan(values)).any():
        raise ValueError(f"{name} is NaN for jet {bad.argmax()}. Drop the jet or mend its value.")
    return values


def check_efficiency(efficiency: Any, name: str = "signal_efficiency") -> None:
    if not isinstance(efficiency, Real) or not 0 < float(efficiency) <= 1:
        raise ValueError(f"{name} must be a fraction in (0, 1]; got {efficiency!r}.")


def _sample(score: np.ndarray, weight: np.ndarray | None, mask: np.ndarray, role: str) -> Sample:
    rows = np.flatnonzero(mask)
    sample = Sample(
        score[rows], np.broadcast_to(1.0, len(rows)) if weight is None else weight[rows]
    )
    if sample.total <= 0:
        raise ValueError(f"The {role} weights must have a positive sum. Check sample_weight.")
    return sample
