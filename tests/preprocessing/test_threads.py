"""The featurizer shares its chunks among threads."""

import threading

import awkward as ak
import numpy as np
import pytest
import torch

from skjet import JetConstituentFeaturizer
from skjet.preprocessing import _selection


@pytest.fixture
def threads(monkeypatch):
    """Those that have worked on a chunk, of four that torch offers."""
    seen, kept = set(), _selection._kept

    def spy(*args):
        seen.add(threading.current_thread())
        return kept(*args)

    monkeypatch.setattr(_selection, "_kept", spy)
    monkeypatch.setattr(_selection, "_CHUNK", 700)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    return seen


def test_threads_give_the_same_bits_as_one(X, threads, monkeypatch):
    featurizer = JetConstituentFeaturizer(["kinpid", "pt / E"], 40, scaling=None)
    found = featurizer.fit_transform(X)
    assert threads
    assert threading.current_thread() not in threads
    monkeypatch.undo()
    expected = featurizer.transform(X)
    assert found.type == expected.type
    assert ak.array_equal(found, expected)


def test_the_earliest_bad_jet_is_named(X, threads):
    X = ak.with_field(X, np.where(np.isin(np.arange(len(X)), (37, 80)), np.nan, 1), "shared")
    with pytest.raises(ValueError, match="in jet 37"):
        JetConstituentFeaturizer(["shared"], scaling=None).fit_transform(X)


def test_a_users_function_is_never_called_from_another_thread(X, threads):
    JetConstituentFeaturizer([lambda p: p.pt], scaling=None).fit_transform(X)
    assert threads == {threading.current_thread()}
