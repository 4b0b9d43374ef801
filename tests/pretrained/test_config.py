"""Checkpoints with a data configuration, against weaver-core's networks on its padded inputs."""

import json

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.base import clone
from weaver.nn.model.ParticleNet import ParticleNet, ParticleNetTagger
from weaver.nn.model.ParticleTransformer import ParticleTransformerTagger

import skjet
from benchmarks.peers import PARTICLENET
from skjet.pretrained import from_weaver
from tests.helpers import data_file, randomize
from tests.pretrained.test_from_weaver import SMALL, in_float64

# Around k = 16, past the lengths, and without vertices or without particles.
COUNTS = {
    "pf": [1, 2, 15, 16, 17, 16, 14, 40, 110, 0, 30, 60],
    "sv": [0, 1, 0, 0, 0, 1, 2, 12, 3, 2, 0, 4],
}
ROLES = {"points": "eta phi", "features": "a eta b", "vectors": "x y z t", "mask": "mask"}
BLOCKS = {"conv_params": [(16, (8, 8)), (16, (12,))], "fc_params": [(8, 0)]}
UNSCALED = {"median": 0, "norm_factor": 1, "lower_bound": -1e32, "upper_bound": 1e32, "pad": 0}


def description(outputs, roles=("points", "features", "mask"), collections=("pf", "sv"), pad=0):
    """A preprocess.json."""
    groups = {}
    for collection in collections:
        for role in roles:
            infos = {f"{collection}cand_{name}": UNSCALED for name in ROLES[role].split()}
            if role == "features":
                scaled = {"median": 1, "norm_factor": 0.5, "lower_bound": -1, "upper_bound": 1}
                infos[f"{collection}cand_a"] = scaled | {"pad": pad}
            lengths = {"min_length": 17, "max_length": 24}
            groups[f"{collection}_{role}"] = {
                "var_names": list(infos),
                "var_infos": infos,
            } | lengths
    return {"output_names": outputs, "input_names": list(groups)} | groups


def random_columns(described):
    """Jagged values for each variable, of about the size that its scaling expects."""
    rng, columns = np.random.default_rng(0), {}
    for group in described["input_names"]:
        counts = COUNTS[group[:2]]
        for name, info in described[group]["var_infos"].items():
            values = info["median"] + rng.normal(size=sum(counts)) / info["norm_factor"] / 2
            if name.endswith("_mask"):
                values = np.ones_like(values)
            elif name.endswith(("_x", "_y", "_z", "_t")):
                values = 20 * values + 100 * name.endswith("_t")
            columns.setdefault(name, ak.unflatten(values.astype(np.float32), counts))
    return columns


def as_jets(columns):
    collections = {"constituents": "pfcand", "sv": "sv"}
    fields = {
        c: {n: x for n, x in columns.items() if n.startswith(p)} for c, p in collections.items()
    }
    return ak.zip({name: ak.zip(x) for name, x in fields.items() if x}, depth_limit=1)


@torch.no_grad()
def as_cmssw_runs_it(peer, described, columns):
    """One jet at a time, each group padded to no more than its min_length."""
    peer, outputs = in_float64(peer), []
    for jet in range(len(COUNTS["pf"])):
        inputs = []
        for group in map(described.get, described["input_names"]):
            rows = []
            for name in group["var_names"]:
                info, x = group["var_infos"][name], columns[name][jet].to_numpy()
                x = (x[: group["max_length"]] - info["median"]) * info["norm_factor"]
                x = x.clip(info["lower_bound"], info["upper_bound"])
                rows.append([*x, *[info["pad"]] * (group["min_length"] - len(x))])
            inputs.append(torch.tensor([rows], dtype=torch.float64))
        outputs.append(peer(*inputs))
    return torch.cat(outputs)


@pytest.fixture
def write(tmp_path):
    def write(described):
        (tmp_path / "preprocess.json").write_text(json.dumps(described))
        return tmp_path / "preprocess.json"

    return write


@pytest.mark.parametrize(("name", "sizes"), [("MD", (20, 11, 8)), ("mass", (25, 11, 1))])
def test_the_models_of_cms_equal_weavers(name, sizes):
    path, config = (
        data_file(f"public/cms/AK8_{name}_{x}") for x in ("state.pt", "preprocess.json")
    )
    peer = ParticleNetTagger(
        *sizes, **PARTICLENET | {"use_fusion": True}, use_fts_bn=False, trim=False
    )
    peer.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    described = json.loads(config.read_text())
    columns = random_columns(described)
    X, expected = as_jets(columns), as_cmssw_runs_it(peer, described, columns)
    model = from_weaver(path, config=config, k=16)
    if name == "mass":
        assert expected.std() > 1
        np.testing.assert_allclose(model.predict(X), expected[:, 0], rtol=1e-4, atol=1e-4)
    else:
        found = dict(zip(model.classes_, model.predict_proba(X).T, strict=True))
        found = np.transpose([found[label] for label in described["output_names"]])
        assert expected.softmax(1).std(0).max() > 0.1
        np.testing.assert_allclose(found, expected.softmax(1), atol=1e-4)


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (lambda: ParticleNetTagger(3, 3, 3, **BLOCKS, trim=False), {}),
        (lambda: ParticleNetTagger(3, 3, 3, **BLOCKS, use_fts_bn=False, trim=False), {"pad": 2}),
        (
            lambda: ParticleNet(3, 3, **BLOCKS, use_fts_bn=False, trim=False),
            {"collections": ["pf"]},
        ),
        *(
            (
                lambda version=version: ParticleTransformerTagger(
                    3, 3, 3, version=version, trim=False, **SMALL
                ),
                {"roles": ("features", "vectors", "mask")},
            )
            for version in (1, 3)
        ),
    ],
)
def test_a_tagger_is_checked_saved_and_fine_tuned(write, tmp_path, network, options):
    torch.manual_seed(0)
    classes = ["label_top", "label_QCD", "label_W"]
    peer, described = randomize(network()), description(classes, **options)
    with torch.no_grad():
        [*peer.parameters()][-2] *= 20
    columns = random_columns(described)
    X, expected = as_jets(columns), as_cmssw_runs_it(peer, described, columns).softmax(1)
    model = from_weaver(peer.state_dict(), config=write(described), check=(X, expected))
    skjet.save(model, tmp_path / "model.skjet")
    loaded, y = skjet.load(tmp_path / "model.skjet"), classes * 4
    unmoved = clone(loaded).set_params(net__max_epochs=1, net__lr=0).fit(X, y)
    for fitted in (model, loaded, unmoved):
        np.testing.assert_allclose(fitted.predict_proba(X), expected[:, [1, 2, 0]], atol=1e-5)
    tuned = loaded.set_params(net__max_epochs=4, net__validation_fraction=None).fit(X, y)
    truth = np.arange(len(y)), np.searchsorted(model.classes_, y)
    assert (
        tuned.predict_log_proba(X)[truth].mean() > model.predict_log_proba(X)[truth].mean() + 0.01
    )


def test_a_configurations_momenta_may_be_in_any_unit(write):
    described = description(["label_a", "label_b"], roles=("features", "vectors", "mask"))
    columns = random_columns(described)
    columns |= {name: 1000 * x for name, x in columns.items() if name[-2:] in "_x_y_z_t"}
    peer = randomize(ParticleTransformerTagger(3, 3, 2, trim=False, **SMALL))
    found = from_weaver(peer.state_dict(), config=write(described)).predict_proba(as_jets(columns))
    np.testing.assert_allclose(found, as_cmssw_runs_it(peer, described, columns).softmax(1), 1e-4)


@pytest.mark.parametrize(
    ("names", "n_outputs", "arguments", "classes", "tasks"),
    [
        ([], 1, {}, None, []),
        (["mass", "pt"], 2, {"targets": ["mass", "pt"]}, None, []),
        (["probb", "probc", "ptcorr"], 3, {}, ["probb", "probc"], ["ptcorr"]),
        (["probb", "probc", "ptcorr"], 3, {"classes": [5, 4]}, [4, 5], ["ptcorr"]),
        (["probb", "probc", "ptcorr"], 3, {"classes": [5, 4, 0]}, [0, 4, 5], []),
        (["probb", "probc", "probx"], 3, {"targets": "probx"}, ["probb", "probc"], ["probx"]),
        (["truth_label"], 3, {}, [0, 1, 2], []),
        ([], 2, {"classes": [1, 0]}, [0, 1], []),
    ],
)
def test_what_the_outputs_are(write, names, n_outputs, arguments, classes, tasks):
    state = ParticleNetTagger(3, 3, n_outputs, **BLOCKS).state_dict()
    config = skjet.WeaverConfig(write(description(names)))
    net = from_weaver(state, config=config, k=16, **arguments)[-1]
    assert (net.classes_.tolist() if hasattr(net, "predict_proba") else None) == classes
    assert list(net.tasks_) == tasks


def test_an_imported_regression_is_kept_only_for_targets_like_its_values(write):
    described = description(["mass"])
    state = randomize(ParticleNetTagger(3, 3, 1, **BLOCKS)).state_dict()
    source = from_weaver(state, config=write(described), k=16, targets="mass")
    X = as_jets(random_columns(described))
    values, noise = source.predict(X), np.linspace(-1, 1, len(X))
    untrained = clone(source).set_params(net__lr=1e-12, net__max_epochs=1, net__pretrained=source)
    np.testing.assert_allclose(untrained.fit(X, values + noise).predict(X), values, atol=1e-4)
    np.testing.assert_allclose(untrained.fit(X, 1e5 + noise).predict(X), 1e5, atol=100)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (lambda: ParticleNetTagger(3, 4, 2), {}, "has 4 features of 'sv'.*gives 3"),
        (lambda: ParticleNetTagger(3, 3, 2), {"outputs": []}, "Pass classes and targets"),
        (lambda: ParticleNetTagger(3, 3, 3), {"outputs": ["mass"]}, "Pass classes and targets"),
        (lambda: ParticleNet(3, 2), {}, "takes 1 collection"),
        (lambda: ParticleNetTagger(3, 3, 2), {"roles": ["points", "features"]}, r"takes \['mask"),
        (lambda: ParticleTransformerTagger(3, 3, 2, **SMALL), {}, r"takes \['vectors"),
        (lambda: ParticleNet(3, 2, use_fts_bn=False), {"collections": ["pf"], "pad": 1}, "padding"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(write, network, options, message):
    config = write(description(**{"outputs": ["label_a", "label_b"]} | options))
    with pytest.raises(ValueError, match=message):
        from_weaver(network().state_dict(), config=config, k=7)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("preprocess: {method: auto}", r"\.auto\.yaml"),
        ("  jet_features: {length: null, vars: [jet_pt]}", r"per-jet inputs \['jet_pt"),
    ],
)
def test_a_yaml_that_leaves_the_inputs_open_is_refused(tmp_path, more, message):
    config, state = tmp_path / "data.yaml", ParticleNet(1, 2).state_dict()
    config.write_text(f"inputs:\n  pf_features: {{length: 9, vars: [part_a]}}\n{more}")
    with pytest.raises(ValueError, match=message):
        from_weaver(state, config=config, k=7)
    with pytest.raises(TypeError, match="either config or features"):
        from_weaver(state, "kin", config=config)
    with pytest.raises(TypeError, match="as config="):
        from_weaver(state, str(config))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"classes": [0, 1]}, "has 3 classes"), ({"targets": "proba"}, "must be the last")],
)
def test_a_class_never_becomes_a_regressed_value_by_mistake(write, arguments, message):
    state = ParticleNetTagger(3, 3, 3).state_dict()
    with pytest.raises(ValueError, match=message):
        from_weaver(state, config=write(description(["proba", "probb", "probc"])), k=7, **arguments)
