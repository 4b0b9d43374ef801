"""``inputs_of=model``, and what ``score_files`` writes for each kind of model."""

import awkward as ak
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import skjet
from skjet import JetConstituentFeaturizer
from skjet.datasets import load_top_sample
from skjet.io import read_jets, score_files
from skjet.meta import WorkingPointClassifier
from skjet.tasks import ClassificationTask, ParticleLabelTask, RegressionTask
from tests.io.writers import jetclass_columns

SMALL = {"head": 4, "max_epochs": 1, "verbose": 0}
EVERYTHING = {"keep": ["part_*", "npv", "aux_*"], "other_collections": {"sv": "sv"}}


@pytest.fixture(scope="module")
def columns():
    X, y = load_top_sample(return_X_y=True)
    columns = jetclass_columns(X[:200], np.where(y[:200], "Tbqq", "QCD"))
    px = columns["part_px"]
    columns |= {"part_time": px * 0.01, "part_origin": (px > 0) * 1, "npv": np.arange(200) % 7}
    return columns | {"sv_chi2": px[:, :2], "sv_ntracks": px[:, 1:3], "sv_cost": px[:, :2]}


def written(folder, columns, without=()):
    table = ak.Array({name: x for name, x in columns.items() if name not in without})
    ak.to_parquet(table, path := folder / f"jets{len(without)}.parquet")
    return path


def scored(model, path):
    (output,) = score_files(model, path, path.parent / "out", suffix=".parquet", overwrite=True)
    return ak.from_parquet(output)


def test_the_reader_gets_what_the_model_needs_and_no_target(columns, tmp_path):
    X, y = read_jets(path := written(tmp_path, columns), **EVERYTHING)
    tasks = {
        "origin": ParticleLabelTask("origin"),
        "mass": RegressionTask("jet_sdmass", quantiles=[0.5]),
        "many": ClassificationTask("aux_genpart_pt > 600"),
    }
    model = make_pipeline(
        JetConstituentFeaturizer(["kin", "isMuon", "2 * time"]),
        JetConstituentFeaturizer(["chi2"], collection="sv", order="ntracks"),
        skjet.PFNClassifier((4,), jet_features=["npv"], tasks=tasks, **SMALL),
    ).fit(X, y)
    skjet.save(model, tmp_path / "model")
    model = skjet.load(tmp_path / "model")
    needed, labels = read_jets(path, inputs_of=model)
    axis = {"jet_pt", "jet_eta", "jet_phi", "jet_energy"}
    assert set(needed.fields) == {"constituents", "sv", "npv", *axis}
    assert set(needed.constituents.fields) == {"px", "py", "pz", "E", "isMuon", "time"}
    assert set(needed.sv.fields) == {"chi2", "ntracks"}
    np.testing.assert_array_equal(labels, y)
    np.testing.assert_array_equal(model.predict_proba(needed), model.predict_proba(X))
    more, _ = read_jets(path, inputs_of=model, keep=["jet_sdmass", "part_d0val", "sv_cost"])
    assert {"jet_sdmass", "d0", "cost"} <= {
        *more.fields,
        *more.constituents.fields,
        *more.sv.fields,
    }

    table = scored(model, written(tmp_path, columns, ["part_origin", "jet_sdmass"]))
    results = skjet.predict_tasks(model, X)
    expected = {
        "score_QCD": model.predict_proba(X)[:, 0],
        "score_Tbqq": model.predict_proba(X)[:, 1],
        "mass_value": results["mass"].value,
        "mass_quantile_50": results["mass"].quantiles[:, 0],
        "many_score_False": results["many"].probabilities[:, 0],
        "many_score_True": results["many"].probabilities[:, 1],
    }
    assert table.fields == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, rtol=1e-5)
    for column, message in [("npv", r"supply.*'npv'"), ("part_time", "needs the field 'time'")]:
        with pytest.raises(ValueError, match=message):
            read_jets(written(tmp_path, columns, [column]), inputs_of=model)


def test_regressors_write_values_and_quantiles(columns, tmp_path):
    X, _ = read_jets(path := written(tmp_path, columns))
    y = np.stack([X.jet_sdmass, X.jet_pt], axis=1)
    network = skjet.PFNRegressor((4,), quantiles=(0.025, 0.84), **SMALL)
    model = make_pipeline(JetConstituentFeaturizer(), network).fit(X, y)
    table = scored(model, path)
    assert len(table.fields) == 6
    np.testing.assert_allclose(table.value_1, model.predict(X)[:, 1], rtol=1e-5)
    expected = skjet.predict_quantiles(model, X)[:, 1, 0]
    np.testing.assert_allclose(table.quantile_2p5_1, expected, rtol=1e-5)
    model = make_pipeline(skjet.JetObservables(["mass"]), LinearRegression()).fit(X, y[:, 0])
    np.testing.assert_allclose(scored(model, path).value, model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("steps", ["network", "table"])
def test_wrappers_get_their_variables(steps, columns, tmp_path):
    X, y = read_jets(path := written(tmp_path, columns), **EVERYTHING)
    if steps == "network":
        inner = make_pipeline(JetConstituentFeaturizer(), skjet.PFNClassifier((4,), **SMALL))
    else:
        inner = make_pipeline(skjet.JetObservables(["mass"]), LogisticRegression())
    model = WorkingPointClassifier(inner, {"loose": 0.5}, variables="npv", bins=2, signal="Tbqq")
    model.fit(X, y)
    assert scored(model, path).passes_loose.tolist() == list(model.passes(X)["loose"])
