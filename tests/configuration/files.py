"""Configurations, files with their columns, and what weaver-core's loader makes of those."""

import logging

import awkward as ak
import numpy as np
import pytest
import yaml

from tests.io.writers import write_root

SMALL = {
    "selection": "(jet_pt > 30) & (n_hard > 0)",
    "test_time_selection": "jet_pt > 20",
    "new_variables": {
        "part_mask": "ak.ones_like(part_pt)",
        "part_pt_log": "np.log(part_pt)",
        "n_hard": "ak.sum(part_pt > 1, axis=1)",
        "is_b": "flavour == 5",
        "is_light": "flavour == 0",
    },
    "inputs": {
        "pf_points": {"length": 6, "vars": ["part_deta", "part_dphi"]},
        "pf_features": {"length": 6, "vars": [["part_pt_log", 1, 0.5], "part_deta"]},
        "pf_mask": {"length": 6, "vars": ["part_mask"]},
    },
    "labels": {"type": "simple", "value": ["is_light", "is_b"]},
    "observers": ["jet_pt"],
}


def write_config(folder, name="data.yaml", **changes):
    (path := folder / name).write_text(yaml.safe_dump(SMALL | changes, sort_keys=False))
    return path


def small_columns(n_jets=120):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 10, n_jets)
    lists = {name: rng.normal(0, 0.3, counts.sum()) for name in ("part_deta", "part_dphi")}
    lists["part_pt"] = rng.exponential(5, counts.sum())
    columns = {name: ak.unflatten(x.astype("f4"), counts) for name, x in lists.items()}
    columns |= {"jet_pt": rng.uniform(10, 100, n_jets), "jet_eta": rng.uniform(-2, 2, n_jets)}
    return columns | {"flavour": rng.choice([0, 5], n_jets)}


def write_small(folder, name="jets.root", tree="tree", **changes):
    return write_root(folder / name, small_columns() | changes, tree, step=50)


def weaver_config(path):
    config = pytest.importorskip("weaver.utils.data.config")
    logging.getLogger("weaver").setLevel(logging.ERROR)
    return config.DataConfig.load(str(path))


def weaver_batch(config, paths, training):
    """All the selected jets, in their order."""
    from weaver.utils.dataset import _load_next

    config = config.copy()
    if training:  # as its data set does
        config.z_variables = ()
    options = {"training": training, "mode": "test", "reweight": False, "shuffle": False}
    return _load_next(config, list(map(str, paths)), (0, 1), options)[0]


def assert_same_inputs(config, X, batch):
    """``X`` is transformed."""
    for collection, groups in config.groups.items():
        particles, mask = X[collection], batch[f"_{groups['mask']}"][:, 0] == 1
        np.testing.assert_array_equal(ak.num(particles), mask.sum(axis=1))
        particles = ak.flatten(particles)
        for role in groups.keys() - {"mask"}:
            if role == "vectors":
                found = np.stack([particles[name] for name in ("px", "py", "pz", "E")], axis=1)
            else:
                found = particles[role]
            expected = batch[f"_{groups[role]}"].transpose(0, 2, 1)[mask]
            np.testing.assert_allclose(ak.to_numpy(found), expected, 2e-5, 2e-5, err_msg=role)
