"""Batches whose numbers of particles and of pairs recur, as replaying a CUDA graph needs.

A few jets of each random batch are traded for later ones until its totals are those of an average
batch. So there is no filler that a norm or a loss would have to leave out, and all batches are
alike, which is the opposite of sorting jets by size.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

#: Between the totals that batches may have, in standard deviations of a random batch's.
_SPACING = 2.0
#: For each attempt, the jets on either side among which trades are sought.
_CANDIDATES = (64, 64, 128, 128, 256, 256)
_MAX_ROUGH_TRADES = 24
_MAX_FAILURES = 8  # in a row, after which a window's totals count as out of reach
_NEAR = 1.0  # in standard deviations of one jet: within reach of two exact trades


@dataclass
class RecurringShapes:
    #: The collections whose own pairs count, beside those of all collections joined.
    paired: Sequence[str] = ()
    #: Of one jet's totals, as the first window has them: the mean, then the covariance's root.
    moments: np.ndarray | None = None

    def batches(
        self,
        counts: Mapping[str, np.ndarray],
        order: np.ndarray,
        sizes: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[np.ndarray]:
        """The rows in ``order``, each once. The last batch takes what is left."""
        totals = self._totals({name: n[order].astype(np.int64) for name, n in counts.items()})
        if self.moments is None:
            covariance = np.cov(totals.T, bias=True) + 1e-2 * np.eye(totals.shape[1])
            self.moments = np.vstack([totals.mean(0), np.linalg.cholesky(covariance).T])
        mean, root = self.moments[0], self.moments[1:]
        trader = _Trader(order.copy(), totals, np.linalg.inv(root), rng)
        left, start, failures = totals.sum(0), 0, 0
        for size in sizes.tolist():
            stop, unit = start + size, _SPACING * size**0.5
            if stop < len(order) and failures < _MAX_FAILURES:
                # Following the jets that are left keeps any excess from piling up at the end.
                excess = size * (left / (len(order) - start) - mean) @ trader.whiten
                target = size * mean + unit * np.round(excess / unit) @ root
                reached = trader.reach(np.round(target).astype(np.int64), start, stop)
                failures = 0 if reached else failures + 1
            yield trader.order[start:stop]
            left, start = left - totals[start:stop].sum(0), stop

    def _totals(self, counts: Mapping[str, np.ndarray]) -> np.ndarray:
        """``(jets, totals)``: what each jet adds to the sizes of a batch's tensors."""
        paired = [sum(counts.values()), *(counts[name] for name in self.paired)]
        return np.stack([*counts.values(), *(n * (n + 1) // 2 for n in paired)], axis=1)


@dataclass
class _Trader:
    """Changes ``order`` and ``totals`` in place."""

    order: np.ndarray
    totals: np.ndarray
    whiten: np.ndarray
    rng: np.random.Generator

    def reach(self, target: np.ndarray, start: int, stop: int) -> bool:
        """A batch that cannot get there keeps a shape of its own, and is merely slower."""
        miss = target - self.totals[start:stop].sum(0)
        for count in _CANDIDATES:
            if not miss.any():
                break
            # As many on each side, or unusual jets would drift towards one end of the epoch.
            own = self._some(start, stop, count)
            later = self._some(stop, len(self.order), len(own))
            miss = self._finish(self._approach(miss, own, later), own, later)
        return not miss.any()

    def _some(self, start: int, stop: int, count: int) -> np.ndarray:
        return start + self.rng.choice(stop - start, min(count, stop - start), replace=False)

    def _approach(self, miss: np.ndarray, own: np.ndarray, later: np.ndarray) -> np.ndarray:
        for _ in range(_MAX_ROUGH_TRADES):
            if (distance := np.square(miss @ self.whiten).sum()) <= _NEAR**2:
                break
            wanted = (self.totals[own] + miss) @ self.whiten
            offered = self.totals[later] @ self.whiten
            after = (wanted**2).sum(1)[:, None] + (offered**2).sum(1) - 2 * wanted @ offered.T
            i, j = divmod(int(after.argmin()), len(later))
            if after[i, j] >= distance:
                break
            miss = miss - self._trade(own[i], later[j])
        return miss

    def _finish(self, miss: np.ndarray, own: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Find two trades that add up to ``miss``, by a hash that is linear in the totals."""
        factors = self.rng.integers(1 << 36, size=len(miss))
        gains = (self.totals[later] @ factors - (self.totals[own] @ factors)[:, None]).ravel()
        rising = np.sort(gains)
        wanted = miss @ factors - rising[::-1]
        found = wanted[rising.take(np.searchsorted(rising, wanted), mode="clip") == wanted]
        for gain in self.rng.permutation(found)[:8] if miss.any() else ():
            (i, j), (k, m) = (
                divmod(int(self.rng.choice(np.flatnonzero(gains == x))), len(later))
                for x in (gain, miss @ factors - gain)
            )
            if i != k and j != m:
                return miss - self._trade(own[i], later[j]) - self._trade(own[k], later[m])
        return miss

    def _trade(self, own: int, later: int) -> np.ndarray:
        """What the batch gains."""
        for values in (self.order, self.totals):
            values[[own, later]] = values[[later, own]]
        return self.totals[own] - self.totals[later]
