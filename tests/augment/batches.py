"""The batches that a fit trains on, and jets moved by hand to compare them with."""

from unittest import mock

import awkward as ak
import numpy as np
import torch

from skjet._training.net import TaggerNet
from skjet.augment import Augmentation


def training_batches(model, X, y):
    """Fit without taking a step."""
    seen = []

    def step(net, batch):
        seen.append(batch[0])
        return {"loss": torch.zeros(()), "y_pred": None}

    model[-1].set_params(validation_fraction=None)
    with mock.patch.object(TaggerNet, "train_step", step):
        model.fit(X, y)
    return seen


class Turn(Augmentation):
    """The same for every jet, so that a test can do it too."""

    is_rigid = True

    def move(self, particles, rng):
        particles.delta_eta, particles.delta_phi = turned(particles.delta_eta, particles.delta_phi)


class Squeeze(Augmentation):
    def move(self, particles, rng):
        particles.delta_eta, particles.pt = 0.5 * particles.delta_eta, 1.1 * particles.pt


def turned(x, y):
    return 0.6 * x - 0.8 * y, 0.8 * x + 0.6 * y


def with_stored_axis(X):
    """So that the axis stays when particles are moved by hand."""
    px, py, pz, energy = (ak.sum(X.constituents[name], 1) for name in ("px", "py", "pz", "E"))
    pt, X = np.hypot(px, py), ak.Array(X)
    axis = {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px), "energy": energy}
    for name, values in axis.items():
        X[f"jet_{name}"] = values
    return X


def moved_by_hand(X, augmentation, collections=("constituents",)):
    X, side = ak.Array(X), np.sign(X.jet_eta)
    for key in collections:
        px, py, pz, energy = (ak.values_astype(X[key][n], float) for n in ("px", "py", "pz", "E"))
        pt, mass2 = np.hypot(px, py), energy**2 - px**2 - py**2 - pz**2
        x = (np.arcsinh(pz / pt) - X.jet_eta) * side
        y = (np.arctan2(py, px) - X.jet_phi + np.pi) % (2 * np.pi) - np.pi
        x, y, pt = (*turned(x, y), pt) if isinstance(augmentation, Turn) else (x / 2, y, 1.1 * pt)
        eta, phi = X.jet_eta + side * x, X.jet_phi + y
        X[key, "px"], X[key, "py"] = pt * np.cos(phi), pt * np.sin(phi)
        X[key, "pz"], X[key, "E"] = pt * np.sinh(eta), np.sqrt((pt * np.cosh(eta)) ** 2 + mass2)
    return X
