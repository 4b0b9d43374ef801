"""Whether the way round that jets lie tells their classes apart.

A network that has seen only rotated jets learns a direction slowly, so the last steps of a fit
suffice for a faint one, such as colour flow, but not for one that decides the class.
"""

import numpy as np
from scipy.sparse import csr_array

from skjet._jets import FlatJets
from skjet.augment._behaviour import changing, columns_of
from skjet.augment._motion import Motion

_HARMONICS = 4
# Between the mean phases of a class and of the others. Top and QCD jets differ by 0.1, and 0.25
# alone gives an AUC of 0.6.
_TELLING = 0.25
_SIGNIFICANT = 3.5  # times the noise; by chance, once in 200,000


def phases(jets: FlatJets, motion: Motion) -> np.ndarray:
    """``(jets, moments)``: the directions of angular moments, as complex numbers of size 1 or 0.

    The moments are weighted by 1, by pT, and by each feature that a rotation leaves as it is.
    """
    moments = []
    for key, own in motion.collections.items():
        particles = jets.collections[key]
        x, y, pt = own.carried(jets, key).T[:3]
        turning = changing(particles, rigid=True)
        still = [c.place for c in columns_of(particles) if not turning & {*c.sources.values()}]
        weights = np.stack([np.ones_like(pt), pt], axis=1)
        if still and len(pt):
            features = particles.fields["features"][:, still]
            weights = np.hstack([weights, features - features.mean(0)])
        position, shape = x + 1j * y, (len(jets), len(x))
        direction = _unit(position)
        for _ in range(_HARMONICS):
            by_jet = csr_array((position, np.arange(len(x)), particles.offsets), shape)
            moments.append(by_jet @ weights)
            position = position * direction
    return _unit(np.hstack(moments))


def tell_apart(phases: np.ndarray, labels: np.ndarray) -> bool:
    """If jets lie at random angles, the mean phase of every class is zero."""
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        if others := len(labels) - count:
            inside = labels == label
            contrast = np.abs(phases[inside].mean(0) - phases[~inside].mean(0)).max()
            if contrast > max(_TELLING, _SIGNIFICANT * (1 / count + 1 / others) ** 0.5):
                return True
    return False


def _unit(z: np.ndarray) -> np.ndarray:
    return z / np.maximum(np.abs(z), 1e-30)
