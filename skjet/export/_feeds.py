"""Jets as the padded inputs of an exported file."""

from collections.abc import Sequence

import numpy as np

from skjet._jets import FlatJets
from skjet._jets.axis import stored_axis
from skjet.physics import P4

AXIS = "jet_p4"


def make_feeds(
    jets: FlatJets,
    particle_inputs: Sequence[str],
    jet_inputs: Sequence[str],
    axis_columns: int | None = None,
) -> dict[str, np.ndarray]:
    mask = slot_mask(jets)
    feeds = {}
    for name in particle_inputs:
        if name == "mask":
            feeds[name] = mask
        elif name == "p4":
            feeds[name] = padded(np.stack([jets.particles[n] for n in P4], axis=1), mask)
        elif name in jets.particles:
            feeds[name] = padded(
                jets.particles[name], mask, np.int64 if name == "pdgId" else np.float32
            )
        else:
            raise ValueError(
                f"The file needs {name!r}, but the particles have {list(jets.particles)}."
            )
    for name in jet_inputs:
        values = stored_axis(jets, axis_columns) if name == AXIS else jets.jet_column(name)
        feeds[name] = values.astype(np.float32)
    return feeds


def slot_mask(jets: FlatJets) -> np.ndarray:
    return np.arange(jets.counts.max(initial=0)) < jets.counts[:, None]


def padded(values: np.ndarray, mask: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    result: np.ndarray = np.zeros((*mask.shape, *values.shape[1:]), dtype)
    result[mask] = values
    return result
