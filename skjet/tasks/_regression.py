"""One or several numbers for each jet, and their quantiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet._utils.chunks import all_rows, chunks, thinned
from skjet._utils.sklearn_private import StrOptions
from skjet.metrics._sample import Sample
from skjet.nn.batch import JetBatch
from skjet.nn.packing import constant
from skjet.tasks._base import JetTask, weighted_sum

#: Of the error, in units of the target's spread.
LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "squared": lambda error: error.square() / 2,
    "huber": lambda error: F.huber_loss(error, torch.zeros_like(error), reduction="none"),
    "log_cosh": lambda error: error + F.softplus(-2 * error) - math.log(2),
}
_MAX_STRATA, _JETS_PER_STRATUM = 8, 200
_FAR_OFF = 4  # spreads of the target
_MIN_JETS_BEYOND = 5  # a quantile, for the validation jets to say where it lies


@dataclass(repr=False, eq=False)
class RegressionTask(JetTask):
    """Numbers of each jet. It gives their ``value``, and ``quantiles`` if any are asked for.

    The network works on targets that are centred on their median and divided by half their 16–84%
    interval. Results come back in the targets' own units.

    Parameters
    ----------
    target : str or list of str
        Per-jet fields or expressions. Where one is NaN or None, it is left out of this loss.
    weight, head
        As in :class:`JetTask`.
    error_loss : {"log_cosh", "huber", "squared"}, default="log_cosh"
        ``"squared"`` aims at the mean. The others turn linear for errors beyond the targets'
        spread, and so heed outliers less.
    quantiles : sequence of float, default=()
        Rising fractions such as ``(0.16, 0.84)``, each with a pinball loss. They never cross.
        A network is surer of its training jets than of new ones, so after training each quantile
        is shifted until the right share of the validation jets lies below it.

    Attributes
    ----------
    centre_, spread_ : ndarray of shape () or (n_targets,)
    shifts_ : ndarray of shape (n_quantiles,) or (n_targets, n_quantiles)
        In units of ``spread_``. 0 where under five validation jets are expected beyond a quantile.
    """

    _: KW_ONLY
    error_loss: str = "log_cosh"
    quantiles: Sequence[float] = ()

    _parameter_constraints: ClassVar[dict] = JetTask._parameter_constraints | {
        "error_loss": [StrOptions(set(LOSSES))],
        "quantiles": ["array-like"],
    }

    @classmethod
    def in_own_units(cls, shape: tuple[int, ...], **params: Any) -> Self:
        """The fitted task of a network that was trained elsewhere, on unscaled targets."""
        task = cls(**params)
        task.centre_, task.spread_ = np.zeros(shape), np.ones(shape)
        task.known_share_, task.shifts_ = 1.0, np.zeros((*shape, 0))
        return task

    @property
    def n_outputs(self) -> int:
        return self.centre_.size * (1 + len(self.quantiles))

    def learn(self, values: np.ndarray, weight: np.ndarray) -> None:
        levels = [0, *self.quantiles, 1]
        if not all(isinstance(q, Real) for q in levels) or not (np.diff(levels) > 0).all():
            raise ValueError(f"quantiles must rise between 0 and 1; got {self.quantiles!r}.")
        values = self.encode(values)
        table = values.reshape(len(values), -1)
        known = ~np.isnan(table) & (weight != 0)[:, None]
        if not known.size or not known.any(axis=0).all():
            raise ValueError(f"The target {self.target!r} is missing in all the jets.")
        rows = all_rows(len(table))
        columns = [x[thinned(rows[has])] for x, has in zip(table.T, known.T, strict=True)]
        low, median, high = np.transpose([np.quantile(x, [0.16, 0.5, 0.84]) for x in columns])
        spread = np.where(high > low, (high - low) / 2, [x.std() for x in columns])
        spread = np.where(spread > 1e-12 * np.abs(median), spread, 1.0)
        self.centre_, self.spread_ = (x.reshape(values.shape[1:]) for x in (median, spread))
        self.known_share_ = float(known.sum() / (np.count_nonzero(weight) * len(columns)))
        self.shifts_ = np.zeros((*self.centre_.shape, len(self.quantiles)))

    def encode(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "biuf" or np.isinf(values).any():
            raise ValueError(
                f"The target {self.target!r} must hold finite numbers, or NaN where it is missing."
            )
        return values.astype(np.float64, copy=False)

    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        target = (target - constant(self.centre_, target)) / constant(self.spread_, target)
        known = ~target.isnan()
        target = target.where(known, 0).to(output.dtype)
        value, quantiles = self._scaled(output)
        loss = LOSSES[self.error_loss](value - target)
        if len(self.quantiles):
            miss, level = target[..., None] - quantiles, constant(self.quantiles, output)
            loss = loss + torch.maximum(level * miss, (level - 1) * miss).sum(-1)
        per_jet = (loss * known).reshape(len(weight), -1).mean(1)
        return weighted_sum(per_jet, weight) / (len(weight) * self.known_share_)

    def decode(self, output: Tensor) -> dict[str, Tensor]:
        value, quantiles = self._scaled(output)
        centre, spread = constant(self.centre_, output), constant(self.spread_, output)
        decoded = {"value": centre + spread * value}
        if len(self.quantiles):
            shifted = (quantiles + constant(self.shifts_, output)).unbind(-1)
            rising = torch.stack(list(accumulate(shifted, torch.maximum)), dim=-1)
            decoded["quantiles"] = centre[..., None] + spread[..., None] * rising
        return decoded

    def calibrate(
        self, outputs: Callable[[], Tensor], target: np.ndarray, weight: np.ndarray
    ) -> None:
        if not len(self.quantiles):
            return
        scaled = (target - self.centre_) / self.spread_
        misses = scaled[..., None] - self._scaled(outputs())[1].numpy()
        for index in np.ndindex(self.shifts_.shape):
            level, miss = self.quantiles[index[-1]], misses[:, *index]
            known = Sample(miss, weight).take(np.isfinite(miss))
            if known.total > 0 and known.effective_size * min(level, 1 - level) >= _MIN_JETS_BEYOND:
                self.shifts_[index] = known.quantile(level)

    def strata(self, target: np.ndarray) -> np.ndarray:
        first = target.reshape(len(target), -1)[:, 0]
        count = np.clip(len(first) // _JETS_PER_STRATUM, 1, _MAX_STRATA)
        edges = np.quantile(thinned(first), np.arange(1, count) / count)
        parts = [np.searchsorted(edges, first[x]).astype(np.int8) for x in chunks(len(first))]
        return np.concatenate(parts)

    def continue_from(self, earlier: Self) -> bool:
        """Only if the earlier targets were much like these, whose scaling then stays."""
        if not self.has_outputs_of(earlier):
            return False
        if earlier.is_unscaled:
            return True  # until take_over has seen its values
        near = np.abs(self.centre_ - earlier.centre_) <= 2 * earlier.spread_
        if alike := bool((near & (np.abs(np.log2(self.spread_ / earlier.spread_)) <= 2)).all()):
            self.centre_, self.spread_ = earlier.centre_, earlier.spread_
        return alike

    @property
    def is_unscaled(self) -> bool:
        """Whether it is as :meth:`in_own_units` makes it."""
        return not (len(self.quantiles) or self.centre_.any() or (self.spread_ != 1).any())

    def take_over(self, layer: nn.Linear, values: Tensor) -> None:
        """Scale a layer that gives these unscaled values, or renew it if they are far off."""
        centre, spread = (constant(x.ravel(), values) for x in (self.centre_, self.spread_))
        far = torch.maximum(_FAR_OFF * spread, centre.abs() / 2)
        if ((values - centre).abs().median(0).values > far).any():
            layer.reset_parameters()
        else:
            layer.weight.div_(spread[:, None])
            layer.bias.sub_(centre).div_(spread)

    def has_outputs_of(self, other: Self) -> bool:
        return (self.centre_.shape, *self.quantiles) == (other.centre_.shape, *other.quantiles)

    def _scaled(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest quantile is measured from the value, and each other lies above the last."""
        output = output.unflatten(1, (*self.centre_.shape, 1 + len(self.quantiles)))
        value = output[..., 0]
        steps = torch.cat([output[..., 1:2], F.softplus(output[..., 2:])], dim=-1)
        return value, value[..., None] + steps.cumsum(-1)
