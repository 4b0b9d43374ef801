"""Classes that are stored as one flag each."""

from collections.abc import Mapping, Sequence

import awkward as ak
import numpy as np

from skjet._jets.layouts.layout import Column, Layout, OnePerJet, Reader


def one_hot(layout: Layout, classes: Mapping[str, Column], read: Reader) -> OnePerJet:
    columns = [ak.to_numpy(layout.jet_values(read, column)) for column in classes.values()]
    return OnePerJet(names_of(np.ma.filled(np.ma.stack(columns, axis=1), 0), list(classes)))


def names_of(flags: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Each jet's class; masked unless exactly one flag is set."""
    valid = np.isin(flags, (0, 1)).all(axis=1) & ((flags == 1).sum(axis=1) == 1)
    return np.ma.masked_array(np.array(names)[flags.argmax(axis=1)], ~valid)
