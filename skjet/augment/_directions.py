"""Whether the way round that jets lie, or their handedness, tells their classes apart.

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
    """``(jets, weights, harmonics)``: the directions of angular moments, of size 1 or 0.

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
        direction, harmonics = _unit(position), []
        for _ in range(_HARMONICS):
            by_jet = csr_array((position, np.arange(len(x)), particles.offsets), shape)
            harmonics.append(by_jet @ weights)
            position = position * direction
        moments.append(np.stack(harmonics, axis=2))
    return _unit(np.hstack(moments))


def handedness(phases: np.ndarray) -> np.ndarray:
    """Sines of the angles between moments, which a rotation keeps and a reflection negates.

    Each moment is measured from the plain ones and from those weighted by pT.
    """
    harmonics = np.arange(1, _HARMONICS + 1)
    # At [a, b], the multiple of harmonic a's angle that turns as fast as that of b at [b, a].
    times = (np.lcm.outer(harmonics, harmonics) // harmonics[:, None]).astype(np.float32)
    angles = np.angle(phases).astype(np.float32)
    return np.sin(angles[:, :2, None, :, None] * times - angles[:, None, :, None] * times.T)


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
