import json
from dataclasses import dataclass

import awkward as ak
import numpy as np
import pytest
import torch

import skjet
from skjet.export import OnnxTagger, to_int8, to_onnx
from skjet.io import open_jets
from skjet.tasks import ClassificationTask, ParticleLabelTask, RegressionTask, VertexTask
from tests.classifiers.taggers import make_regressor, make_tagger
from tests.export.reader import feeds_of
from tests.helpers import shuffled, with_extras


@pytest.fixture(scope="module")
def jets(X):
    jets = with_extras(X)
    jets["constituents"] = shuffled(jets.constituents)
    jets["sv", "side"] = jets.sv.charge > 0
    return jets


@pytest.mark.parametrize(("targets", "quantiles"), [(0, (0.3,)), (slice(2), (0.16, 0.5, 0.84))])
def test_regressors(jets, y, targets, quantiles, tmp_path):
    values = np.c_[1000 + jets["size"].to_numpy(), 1e-3 * y][:, targets]
    regressor = make_regressor("pfn", quantiles=quantiles, channels=(32, 32)).fit(jets, values)
    report = to_int8(regressor, tmp_path / "int8.onnx", jets, values)
    for row, model in (("float32", regressor), ("int8", OnnxTagger(tmp_path / "int8.onnx"))):
        error = np.abs(model.predict(jets) - values).mean(0)
        np.testing.assert_allclose(report.filter(like="mae").loc[row], error)
    to_onnx(regressor, path := tmp_path / "f.onnx")
    exported = OnnxTagger(path)
    assert not hasattr(exported, "predict_proba")
    assert [x.name for x in exported.session_.get_outputs()] == ["value", "quantiles"]
    np.testing.assert_allclose(exported.predict(jets), regressor.predict(jets), 1e-6, 1e-8)
    expected = skjet.predict_quantiles(regressor, jets)
    np.testing.assert_allclose(exported.predict_quantiles(jets), expected, 1e-6, 1e-8)


@dataclass(repr=False, eq=False)
class RoundedTask(RegressionTask):
    def finish(self, decoded):
        return {"tens": np.round(decoded["value"], -1)}


@pytest.fixture(scope="module")
def tagger(jets, y):
    tasks = {
        "n": RegressionTask("size", quantiles=(0.2, 0.8)),
        "big": ClassificationTask("size > 50"),
        "sign": ParticleLabelTask("sign", head=8),
        "side": ParticleLabelTask("side", collection="sv", head=8),
        "groups": VertexTask("group", head=8),
    }
    tagger = make_tagger("gn2", tasks=tasks, embedding=(32,))
    tagger.steps.insert(1, ("sv", skjet.JetConstituentFeaturizer(["E"], 2, collection="sv")))
    head = tagger.fit(jets, y)[-1].module_.heads[-1]
    recorded = []
    with head.register_forward_hook(lambda *arguments: recorded.append(arguments[-1].mean(1))):
        skjet.predict_tasks(tagger, jets)
    with torch.no_grad():  # so that some pairs are joined, but few
        head.output.bias -= torch.cat(recorded).quantile(0.98) + 1e-4
    return tagger


@pytest.fixture(scope="module")
def exported(tagger, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    to_onnx(tagger, folder / "f.onnx", reference=folder / "cases.json")
    return OnnxTagger(folder / "f.onnx"), folder


def assert_same_results(found, expected):
    assert {name: set(x) for name, x in found.items()} == {n: set(x) for n, x in expected.items()}
    for name, results in expected.items():
        for key, values in results.items():
            assert ak.almost_equal(found[name][key], values, rtol=1e-4, atol=1e-5), (name, key)


def with_padding_first(particles):
    zeros = np.zeros((len(particles), 1), "f4")
    return ak.concatenate([ak.zip(dict.fromkeys(particles.fields, zeros)), particles], axis=1)


def test_predict_tasks_equals_the_pipeline_s(tagger, exported, jets, tmp_path):
    expected = skjet.predict_tasks(tagger, jets)
    assert set(ak.drop_none(ak.flatten(expected["groups"].vertex)).tolist()) >= {-1, 0}
    bare = ak.zip({n: jets[n][["px", "py", "pz", "E"]] for n in ("constituents", "sv")}, 1)
    assert_same_results(exported[0].predict_tasks(bare), expected)
    padded = ak.zip({n: with_padding_first(bare[n][:9]) for n in bare.fields}, 1)
    lined_up = exported[0].predict_tasks(padded)
    assert_same_results(lined_up, skjet.predict_tasks(tagger, padded))
    for name in ("sign", "side"):
        assert lined_up[name].label.tolist() == [
            [None, *x] for x in expected[name].label[:9].tolist()
        ]
    ak.to_parquet(bare, tmp_path / "jets.parquet", row_group_size=40)
    files = open_jets(tmp_path / "jets.parquet", other_collections={"sv": "sv"})[0]
    assert_same_results(exported[0].predict_tasks(files), expected)


def test_results_lie_in_the_slots_of_the_input(tagger, exported, jets):
    session, expected = exported[0].session_, skjet.predict_tasks(tagger, jets)
    feeds = feeds_of(jets.constituents, 140)
    feeds |= {f"sv_{name}": x for name, x in feeds_of(jets.sv, 20).items()}
    reversed_feeds = {name: x[:, ::-1].copy() for name, x in feeds.items()}
    names = [x.name for x in session.get_outputs()]
    found = dict(zip(names, session.run(None, reversed_feeds), strict=True))
    assert names == [
        *("probabilities", "logits", "n_value", "n_quantiles", "big_probabilities"),
        *("sign_probabilities", "side_probabilities", "groups_probability"),
        *("position", "sv_position"),
    ]
    for name, slots in (("sign", 140), ("side", 20)):
        first = ak.pad_none(expected[name].probabilities[..., 0], slots, clip=True)
        wanted = ak.fill_none(first, np.nan).to_numpy()
        np.testing.assert_allclose(found[f"{name}_probabilities"][:, ::-1, 0], wanted, atol=1e-5)
    kept = found["position"] >= 0
    assert (kept.sum(1) == np.minimum(jets["size"].to_numpy(), 24)).all()
    pairs = found["groups_probability"]
    assert (np.isfinite(pairs) == kept[:, None] & kept[:, :, None]).all()
    np.testing.assert_array_equal(pairs, pairs.transpose(0, 2, 1))


def test_the_reference_file_has_every_output(exported):
    session, case = exported[0].session_, json.loads((exported[1] / "cases.json").read_text())
    case = case["cases"][0]
    feeds = {
        n: np.array(x["values"], x["dtype"]).reshape(x["shape"]) for n, x in case["inputs"].items()
    }
    for output, found in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        np.testing.assert_allclose(found, np.array(case[output.name], float), 1e-4, 1e-4)


def test_a_task_s_own_finish_must_be_given_and_its_decode_is_checked(jets, y, tmp_path):
    tagger = make_tagger("pfn", tasks={"n": RoundedTask("size")}).fit(jets, y)
    to_onnx(tagger, path := tmp_path / "f.onnx")
    with pytest.raises(ValueError, match="tasks=network.tasks_"):
        OnnxTagger(path).predict_tasks(jets)
    found = OnnxTagger(path).predict_tasks(jets, tagger[-1].tasks_)
    assert_same_results(found, skjet.predict_tasks(tagger, jets))

    tagger[-1].tasks_["n"].decode = lambda x: {"value": x + torch.compiler.is_compiling()}
    with pytest.raises(RuntimeError, match="'n_value' differs"):
        to_onnx(tagger, path)


def test_int8_guards_the_tasks(jets, y, tmp_path):
    tagger = make_tagger("pfn", channels=(32, 32), tasks={"n": RegressionTask("size")}).fit(jets, y)
    arguments, loose = (
        (tagger, tmp_path / "f", jets, y),
        {"max_auc_loss": 1, "max_relative_loss": 1},
    )
    with pytest.raises(RuntimeError, match="moves 'n_value'"):
        to_int8(*arguments, max_task_shift=0, **loose)
    report = to_int8(*arguments, max_task_shift=1, **loose)
    before = skjet.predict_tasks(tagger, jets)["n"].value
    after = OnnxTagger(tmp_path / "f").predict_tasks(jets)["n"].value
    shift = np.sqrt(np.mean((after - before) ** 2)) / before.std()
    assert report.n_value_shift["int8"] == pytest.approx(shift, rel=0.01)
