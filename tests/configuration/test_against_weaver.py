"""Inputs, labels, selections and weights equal those of weaver-core's loader."""

import hashlib
import shutil

import awkward as ak
import numpy as np
import pytest

from skjet import WeaverConfig
from tests.configuration.files import (
    SMALL,
    assert_same_inputs,
    small_columns,
    weaver_batch,
    weaver_config,
    write_config,
    write_small,
)
from tests.helpers import data_file
from tests.io.writers import write_hdf5, write_root

N = 600
PUBLIC = [
    "CMSAK4_ParT",
    "JetClass_full",
    "ak8_points_pf_sv_mass_decorr",
    "ak8_points_pf_sv_mass_regression",
    "fcc_config_for_weaver_training",
    "qg_kinpidplus",
]


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    """weaver-core waits ten seconds after a warning."""
    preprocess = pytest.importorskip("weaver.utils.data.preprocess")
    monkeypatch.setattr(preprocess, "time", type("Clock", (), {"sleep": lambda seconds: None}))


def jet_columns(rng, classes):
    """Plausible enough for the selections to keep some jets and drop others."""
    flavour = rng.choice([0, 0, 4, 5], N)
    is_qcd = rng.integers(0, 2, N)
    columns = {
        "jet_pt": rng.uniform(5, 120, N),
        "jet_corr_pt": rng.uniform(5, 120, N),
        "jet_genjet_pt": rng.uniform(-20, 100, N),
        "jet_hadronFlavour": flavour,
        "jet_partonFlavour": rng.choice([0, 1, -3, 4, 21], N),
        "jet_nBHadrons": (flavour == 5) * rng.integers(1, 3, N),
        "jet_nCHadrons": (flavour == 4) * rng.integers(1, 3, N),
        "event_no": np.arange(N),
        "jet_no": rng.integers(0, 3, N),
        "jet_tightId": rng.random(N) < 0.9,
        "fj_pt": rng.uniform(100, 1200, N),
        "fj_isQCD": is_qcd,
        "sample_isQCD": is_qcd ^ (rng.random(N) < 0.1),
        "fj_isH": 1 - is_qcd,
        "label": is_qcd,
        "jet_energy": rng.uniform(100, 200, N),
    }
    columns |= {f"fj_{x}": rng.uniform(0, 300, N) for x in ("sdmass", "gen_mass", "genjet_sdmass")}
    classes = classes or ["label_H_bb", "label_H_cc", "label_H_qq"]
    chosen = rng.integers(0, len(classes), N)
    return columns | {name: (chosen == i).astype("i4") for i, name in enumerate(classes)}


def write_columns(path, theirs, seed):
    """All the columns that weaver-core reads, unsorted, with long jets, empty lists and NaN."""
    rng = np.random.default_rng(seed)
    per_jet = jet_columns(rng, theirs.label_value if theirs.label_type == "simple" else None)
    counts = {"sv": rng.integers(0, 13, N), "part": rng.integers(1, 20, N)}
    counts["part"][::20] = 140
    counts["pfcand"] = counts["part"]
    columns = {}
    for name in sorted(theirs.train_load_branches | theirs.test_load_branches):
        if (n := counts.get(name.partition("_")[0])) is None:
            columns[name] = per_jet.get(name, rng.normal(size=N).astype("f4"))
            continue
        values = rng.normal(0, 2, n.sum()).astype("f4")
        if name.endswith(("_pt", "_energy", "_e", "_pt_nopuppi")):
            values = np.exp(values)
        elif "_is" in name or name.endswith("_pid"):
            values = rng.choice([0, 1] if "_is" in name else [-211, 321, 2212, 130, 22], n.sum())
        elif name.endswith(("_dzsig", "_d0err", "_Sip2dSig", "_charge")):
            values[::17] = np.nan
        columns[name] = ak.unflatten(values, n)
    ak.to_parquet(ak.Array(columns), path, extensionarray=False)
    return path


@pytest.mark.parametrize("name", PUBLIC)
def test_public_configurations(name, tmp_path):
    from weaver.utils.data.preprocess import AutoStandardizer

    path = shutil.copyfile(data_file(f"public/weaver_configs/{name}.yaml"), tmp_path / "data.yaml")
    ours = WeaverConfig(path)
    # weaver-core has dropped the old spelling, which CMS's configurations still have.
    (respelled := tmp_path / "new.yaml").write_text(
        path.read_text().replace("awkward.JaggedArray", "ak")
    )
    theirs = weaver_config(respelled)
    files = [write_columns(tmp_path / f"{i}.parquet", theirs, i) for i in range(2)]
    transformer = ours.transformer()
    if ours.needs_fit:
        theirs = AutoStandardizer(list(map(str, files)), theirs).produce()
        X, _ = ours.open_jets(files)
        transformer.fit(X[np.arange(2 * N) % N < N // 10])
    for test in (False, True):
        batch = weaver_batch(theirs, files, training=not test)
        X, y = ours.read_jets(files, test=test)
        assert (len(y) < 2 * N) == bool(theirs.selection)
        assert_same_inputs(ours, transformer.transform(X), batch)
        if ours.classes:
            labelled = y != "unlabelled"
            assert labelled.mean() > (0.5 if test else 0.9999)
            np.testing.assert_array_equal(
                y[labelled], np.take(ours.classes, batch["_label_"][labelled])
            )
        else:
            np.testing.assert_array_equal(y, batch["target_mass"])
        for observer in theirs.observer_names * test:
            np.testing.assert_array_equal(X[observer], batch[observer])
        if theirs.weight_name and not test:
            np.testing.assert_allclose(X.weight, weaver_weights(theirs, files), rtol=1e-5)


def weaver_weights(theirs, files):
    from weaver.utils.data.preprocess import WeightMaker, _build_weights

    maker = WeightMaker(list(map(str, files)), theirs)
    with np.errstate(all="ignore"):
        return _build_weights(maker.read_file(list(map(str, files))), maker.produce())


def reweighting(**changes):
    return {
        "use_precomputed_weights": False,
        "reweight_method": "flat",
        "reweight_vars": {"jet_pt": [40, 50, 70, 90], "jet_eta": [-2, 0, 1.5]},
        "reweight_classes": ["is_b", "is_light"],
    } | changes


@pytest.mark.parametrize(
    "changes",
    [
        {"class_weights": [1, 3], "reweight_threshold": 40},
        {"reweight_method": "ref"},
        {"reweight_discard_under_overflow": False},
        {"reweight_basewgt": "1 + np.abs(jet_eta)"},
    ],
)
def test_reweighting(changes, tmp_path):
    path = write_config(tmp_path, weights=reweighting(**changes))
    files = [write_small(tmp_path)]
    X, _ = WeaverConfig(path).open_jets(files)
    np.testing.assert_allclose(X.weight, weaver_weights(weaver_config(path), files), rtol=1e-5)


def test_the_completed_configuration_is_found_and_keeps_its_constants(tmp_path):
    from weaver.utils.data.preprocess import AutoStandardizer, WeightMaker

    preprocess = {"method": "auto", "data_fraction": 0.5}
    path = write_config(tmp_path, preprocess=preprocess, weights=reweighting())
    files = [str(write_small(tmp_path))]
    assert WeaverConfig(path).needs_fit
    completed = tmp_path / f"data.{hashlib.md5(path.read_bytes()).hexdigest()}.auto.yaml"
    theirs = AutoStandardizer(files, weaver_config(path)).produce()
    with np.errstate(all="ignore"):
        theirs = WeightMaker(files, theirs).produce(completed)
    ours = WeaverConfig(path)
    assert ours.path == completed
    X, _ = ours.read_jets(files)
    assert_same_inputs(ours, ours.transformer().transform(X), weaver_batch(theirs, files, True))
    some, _ = ours.read_jets(files, where="jet_eta > 0")
    eta = ours.open_jets(files, keep="jet_eta")[0].jet_eta
    np.testing.assert_allclose(some.weight, weaver_weights(theirs, files)[eta > 0], rtol=1e-6)


def with_features(variables, new_variables, **options):
    features = {"length": 6, "vars": variables} | options
    return {
        "inputs": {"pf_features": features, "pf_mask": SMALL["inputs"]["pf_mask"]},
        "new_variables": SMALL["new_variables"] | new_variables,
    }


@pytest.mark.parametrize(
    "changes",
    [
        with_features(["part_pt"], {"part_mask": "part_pt > 2"}),
        with_features(["part_pt", ["jet_pt", 50, 0.1]], {}, pad_mode="wrap"),
        with_features([["part_pt", 1, 2, 0, 3], ["part_pt", 1, 2, 0, 3]], {}),
        with_features(["either"], {"either": "(part_pt > 2) + (part_deta > 0)"}),
        with_features([["pt", 9, 1, 1, 2], "dz"], {"pt": "1 / (part_pt > 3)", "dz": "-part_pt"}),
        with_features([["x_log", 9, 1, 1, 2]], {"x_log": "np.log(part_deta)"}),
        with_features(["share"], {"share": "part_pt / ak.max(part_pt, axis=1)"}),
        with_features(
            ["v_mass", "v_energy"],
            {
                "v": "_p4_from_ptetaphim(part_pt, part_deta, part_dphi, mass=part_deta)",
                "v_mass": "v.mass",
                "v_energy": "v.energy",
            },
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_inputs(changes, tmp_path):
    path, files = write_config(tmp_path, **changes), [write_small(tmp_path)]
    ours = WeaverConfig(path)
    X = ours.transformer().transform(ours.open_jets(files)[0]).load()
    assert_same_inputs(ours, X, weaver_batch(weaver_config(path), files, True))


def test_padded_columns_with_a_mask(tmp_path):
    columns = small_columns()
    columns["part_real"] = ak.ones_like(columns["part_pt"])
    for name in [name for name in columns if name.startswith("part")]:
        columns[name] = ak.to_numpy(ak.fill_none(ak.pad_none(columns[name], 9, clip=True), 0))
    jagged = WeaverConfig(write_config(tmp_path))
    new_variables = SMALL["new_variables"] | {"part_mask": "part_real"}
    padded = WeaverConfig(write_config(tmp_path, "padded.yaml", new_variables=new_variables))
    X, _ = padded.read_jets(write_hdf5(tmp_path / "jets.h5", columns))
    batch = weaver_batch(weaver_config(jagged.path), [write_small(tmp_path)], True)
    assert_same_inputs(padded, padded.transformer().transform(X), batch)


def test_custom_labels_and_the_options_for_files(tmp_path):
    labels = {
        "index": "np.stack([ak.to_numpy(jet_eta), ak.to_numpy(jet_pt / 50)], axis=1).argmax(1)",
        "target": "np.log(jet_pt) * sample",
    }
    path = write_config(
        tmp_path,
        labels={"type": "custom", "value": labels},
        treename="jets",
        branch_magic={"part_": "Part."},
        file_magic={"sample": {r"a_\d+\.root": 2, "root": 3}},
        weights={"use_precomputed_weights": True, "weight_branches": ["jet_pt", "sample"]},
    )
    columns = {name.replace("part_", "Part."): x for name, x in small_columns().items()}
    files = [write_root(tmp_path / name, columns, "jets") for name in ("a_1.root", "b.root")]
    ours, batch = WeaverConfig(path), weaver_batch(weaver_config(path), files, True)
    X, y = ours.read_jets(files, keep="jet_pt")
    assert ours.targets == list(labels)
    np.testing.assert_allclose(y, np.stack([batch["index"], batch["target"]], axis=1))
    np.testing.assert_allclose(X.weight, X.jet_pt * np.repeat([2, 3], len(X) // 2))
    assert_same_inputs(ours, ours.transformer().transform(X), batch)
