"""What a configuration refuses, and how its variables reach a model."""

import json
import random

import awkward as ak
import numpy as np
import pytest
import yaml
from sklearn.pipeline import make_pipeline

import skjet
from skjet import WeaverConfig
from skjet._configuration import preprocess_json
from skjet.io import read_jets
from tests.configuration.files import SMALL, small_columns, weaver_config, write_config, write_small
from tests.helpers import data_file
from tests.io.writers import write_root


def group(name, **given):
    return {"inputs": SMALL["inputs"] | {name: {"length": 6} | given}}


def defining(**texts):
    return {"new_variables": SMALL["new_variables"] | texts}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selections": "a"}, "unknown key 'selections'. Did you mean 'selection'"),
        ({"preprocess": {"mode": "auto"}}, "preprocess has the unknown key 'mode'"),
        ({"weights": {"use_precomputed_weights": False, "bins": 2}}, "unknown key 'bins'"),
        ({"labels": {"type": "simple", "value": ["a", "a"]}}, "twice"),
        (group("pf_points", vars=["a"], size=3), "inputs.pf_points has the unknown key 'size'"),
        (group("pf_points", vars=["a"], length=7), "differ in length"),
        (group("pf_points", vars=[["part_pt_log", 2]]), "'part_pt_log' is scaled in two ways"),
        (group("pf_points", vars=[["a", "one"]]), "center of 'a' must be a number"),
        (group("pf_vectors", vars=["a"]), "must have 4 variables"),
        (group("pf_mask", vars=[["part_mask", None, 1, 0, 1, 1]]), "padded with 0"),
        (group("sv_points", vars=["a"]), "no sv_features"),
        (defining(a="_batch_knn(x)"), "'a' cannot be defined.*_batch_knn is not a known function"),
        (defining(a="open('made', 'w')"), "open is not a known function"),
        (defining(a="b + 1", b="a"), "defined by each other"),
        (defining(**{f"a{i}": f"a{i + 1}" for i in range(60)}), "more than 50 other"),
        (
            defining(**{f"a{i}": f"[a{i + 1}, a{i + 1}]" for i in range(40)}),
            "limit of 1000",
        ),
        ({"file_magic": {"a": {"(a+)+$": 1}}}, "Simplify it"),
    ],
)
def test_bad_configurations_are_refused_by_name(changes, message, tmp_path):
    with pytest.raises(ValueError, match=f"Cannot read .*data.yaml.*{message}"):
        WeaverConfig(write_config(tmp_path, **changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("selection: !!python/object/apply:math.sqrt [4]", "not plain YAML"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "limit of 200000 values",
        ),
        ("a: &a [*a]", "limit"),
        ("[" * 1000, "20 deep"),
        ("#" * (1 << 20) + "\n", "larger than the limit"),
        ("", "must be a mapping"),
    ],
    ids=range(6),
)
def test_files_hold_plain_values_of_limited_size(text, message, tmp_path):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        WeaverConfig(tmp_path / "data.yaml")


def test_damaged_configurations_give_only_clear_errors(tmp_path):
    rng = random.Random(0)
    odd = [None, [], {}, "", "a b", "auto", -1, 1e400, True, [[]], {1: 2}, ["x", "x"], 10**30]
    balance = {"use_precomputed_weights": False, "reweight_method": "flat"}
    balance |= {"reweight_vars": {"a": [0, 1], "b": [0, 1]}, "reweight_classes": ["c"]}
    balance |= {"reweight_hists": {"c": [[1]]}}
    exported = preprocess_json(WeaverConfig(write_config(tmp_path)).featurizers())

    def damaged(value):
        if not isinstance(value, dict | list) or rng.random() < 0.1:
            return rng.choice(odd)
        copy = value.copy()
        key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = damaged(copy[key])
        return copy

    messages = []
    for _ in range(100):
        (tmp_path / "x.yaml").write_text(yaml.safe_dump(damaged(SMALL | {"weights": balance})))
        (tmp_path / "x.json").write_text(json.dumps(damaged(exported)))
        for name in ("x.yaml", "x.json"):
            try:
                WeaverConfig(tmp_path / name)
            except ValueError as error:
                messages.append(str(error))
    assert len(messages) > 100
    assert all(message.startswith("Cannot read") for message in messages)


def fitted(config, path):
    network = skjet.PFNClassifier((4,), head=4, max_epochs=1, verbose=0)
    return make_pipeline(config.transformer(), network).fit(*config.open_jets(path))


def test_a_loaded_model_reads_its_own_variables(tmp_path):
    config = WeaverConfig(write_config(tmp_path, treename="jets"))
    path = write_small(tmp_path, tree="jets")
    skjet.save(model := fitted(config, path), tmp_path / "model")
    loaded = skjet.load(tmp_path / "model")
    X, y = read_jets(path, inputs_of=loaded, where="jet_pt > 20")
    expected, labels = config.read_jets(path, test=True)
    np.testing.assert_array_equal(y, labels)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(expected))
    assert preprocess_json(loaded) == preprocess_json(config.featurizers())
    # Neither the labels nor the selection need be there.
    columns = {name: x for name, x in small_columns().items() if name.startswith("part")}
    X, y = read_jets(write_root(tmp_path / "data.root", columns, "jets"), inputs_of=loaded)
    assert (len(X), y) == (120, None)
    ak.to_parquet(X, tmp_path / "saved.parquet")
    assert read_jets(tmp_path / "saved.parquet", inputs_of=loaded)[0].tolist() == X.tolist()


def test_missing_variables_are_named_and_can_be_mapped(tmp_path):
    config = WeaverConfig(write_config(tmp_path))
    columns = small_columns()
    columns |= {"PART_PT": columns.pop("part_pt"), "minus_deta": -columns.pop("part_deta")}
    path = write_root(tmp_path / "other.root", columns)
    with pytest.raises(ValueError, match=r"part_deta, part_pt_log \(needs part_pt\)"):
        config.read_jets(path)
    X, _ = config.read_jets(path, fields={"part_pt": "PART_PT", "part_deta": "-minus_deta"})
    expected, _ = config.read_jets(write_small(tmp_path))
    assert X.tolist() == expected.tolist()


def test_other_jets_are_not_taken_for_the_variables(tmp_path):
    path = write_small(tmp_path)
    config = WeaverConfig(write_config(tmp_path))
    other = WeaverConfig(write_config(tmp_path, "2.yaml", **defining(part_pt_log="log2(part_pt)")))
    with pytest.raises(ValueError, match=r"\['part_pt_log'\] as another configuration defines"):
        config.transformer().transform(other.read_jets(path)[0])
    in_cm = WeaverConfig(write_config(tmp_path, inputs={"x": {"length": 9, "vars": ["dz"]}}))
    in_mm = skjet.as_jets({name: [[1.0]] for name in ("pt", "eta", "phi", "dz")})
    with pytest.raises(ValueError, match=r"lack \['dz'\].*inputs_of=model"):
        in_cm.transformer().transform(in_mm)


def test_a_jet_without_a_class_is_refused_only_in_training(tmp_path):
    config = WeaverConfig(write_config(tmp_path))
    path = write_small(tmp_path, flavour=np.arange(120) % 2 * 4)
    with pytest.raises(ValueError, match="not exactly one is set"):
        config.open_jets(path)
    assert set(config.open_jets(path, test=True)[1]) == {"is_light", "unlabelled"}


def test_a_mask_of_other_values_is_refused(tmp_path):
    config = WeaverConfig(write_config(tmp_path, **defining(part_mask="part_pt")))
    with pytest.raises(ValueError, match="'part_mask' has values other than 0 and 1"):
        config.read_jets(write_small(tmp_path))


def test_variables_of_jets_and_kept_columns_ride_along(tmp_path):
    inputs = SMALL["inputs"] | {"jet_features": {"length": None, "vars": ["n_hard"]}}
    config = WeaverConfig(write_config(tmp_path, inputs=inputs, observers=["weight"]))
    columns = small_columns()
    path = write_small(tmp_path, weight=columns["jet_eta"])
    X, _ = config.read_jets(path, keep="part_pt", test=True)
    rows = columns["jet_pt"] > 20
    assert config.jet_features == ["n_hard"]
    assert X.fields == ["constituents", "n_hard", "observed_weight"]
    assert X.constituents.part_pt.tolist() == columns["part_pt"][rows].tolist()
    assert X.n_hard.tolist() == [sum(pt > 1 for pt in jet) for jet in columns["part_pt"][rows]]


def test_the_json_is_weaver_cores_and_replaces_values_as_cmssw_does(tmp_path):
    path = write_config(tmp_path)
    weaver_config(path).export_json(tmp_path / "preprocess.json")
    theirs = json.loads((tmp_path / "preprocess.json").read_text())
    assert preprocess_json(WeaverConfig(path).featurizers()) == theirs
    values = [[np.nan, np.inf, 5, 99]]
    jets = ak.zip(dict.fromkeys(["part_pt_log", "part_deta", "part_dphi"], values))
    jets["part_deta"] = jets["part_dphi"] = 0
    for name, expected in (("preprocess.json", [-0.5, -0.5, 2, 5]), (path, [0, 5, 2, 5])):
        X = WeaverConfig(tmp_path / name).transformer().transform({"constituents": jets})
        assert X.constituents.features[0, :, 0].tolist() == expected


@pytest.mark.parametrize(("name", "n_classes"), [("MD", 8), ("mass", 0)])
def test_a_production_json_comes_back_as_it_was(name, n_classes):
    config = WeaverConfig(path := data_file(f"public/cms/AK8_{name}_preprocess.json"))
    assert preprocess_json(config.transformer()) == json.loads(path.read_text())
    assert len(config.classes) == n_classes


def test_a_label_may_be_a_condition(tmp_path):
    ak.to_parquet(ak.Array({"x": [[1.0], [2.0]], "isA": [1, 0]}), tmp_path / "jets.parquet")
    (tmp_path / "data.yaml").write_text(
        "preprocess: {method: manual}\ninputs: {pf_features: {length: 4, vars: [x]}}\n"
        "labels: {type: simple, value: ['isA==0', 'isA==1']}"
    )
    y = skjet.WeaverConfig(tmp_path / "data.yaml").read_jets(tmp_path / "jets.parquet")[1]
    assert y.tolist() == ["isA==1", "isA==0"]
