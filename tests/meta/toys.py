import numpy as np
import pandas as pd


def table(n, seed=0):
    """A score that rises with mass and pT on the background; the signal is harder and heavier."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    pt, mass = 500 + rng.exponential(100 + 100 * y), rng.gamma(4, 20 + 10 * y)
    score = rng.normal(size=n) + 2 * y + mass / 60 + pt / 500
    return pd.DataFrame({"score": score, "pt": pt, "mass": mass}), y
