"""Scores whose ROC curve is known: unit Gaussians, with the signal's shifted."""

import numpy as np
from scipy.stats import norm


def gaussians(rng, n_signal, n_background, shift=2.0):
    y = np.repeat([1, 0], [n_signal, n_background])
    return y, rng.normal(size=len(y)) + shift * y


def true_rejection(efficiency, shift=2.0):
    return 1 / norm.sf(shift + norm.isf(efficiency))
