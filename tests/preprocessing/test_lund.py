import awkward as ak
import numpy as np
import pytest

import skjet
from skjet import JetConstituentFeaturizer, LundTreeEncoder
from skjet.augment import ParticleDropout, Rotation
from skjet.io import open_jets, read_jets
from tests.classifiers.taggers import make_tagger
from tests.helpers import shuffled, truncated

FIELDS = ["parent", "plane", "ln_z", "ln_delta", "psi", "ln_m", "ln_kt"]


def fastjets_nodes(particles, kt_min, delta_min):
    fastjet, nodes = pytest.importorskip("fastjet"), []

    def descend(jet, parent, plane):
        a, b = fastjet.PseudoJet(), fastjet.PseudoJet()
        if not jet.has_parents(a, b) or (delta := a.delta_R(b)) < delta_min:
            return
        a, b = (a, b) if a.pt() > b.pt() else (b, a)
        if b.pt() * delta < kt_min:
            descend(a, parent, plane)
            return
        psi = np.arctan((b.rap() - a.rap()) / a.delta_phi_to(b))
        z, m, kt = np.log([b.pt() / (a.pt() + b.pt()), abs(jet.m()), b.pt() * delta])
        own = len(nodes)
        nodes.append([parent, plane, z, np.log(delta), psi, m, kt])
        descend(a, own, plane)
        descend(b, own, plane + 1)

    inputs = [fastjet.PseudoJet(p["px"], p["py"], p["pz"], p["E"]) for p in particles]
    definition = fastjet.JetDefinition(fastjet.cambridge_algorithm, 1000.0)
    sequence = fastjet.ClusterSequence(inputs, definition)
    descend(sequence.inclusive_jets()[0], -1, 0)
    return np.reshape(nodes, (-1, len(FIELDS)))


@pytest.mark.parametrize(("kt_min", "delta_min"), [(0, 0), (1, 0), (0.3, 0.1)])
def test_the_tree_is_fastjets(X, kt_min, delta_min):
    particles = truncated(X, [1, 2, 3, *[200] * 60])
    trees = LundTreeEncoder(kt_min=kt_min, delta_min=delta_min).transform(particles).lund
    for jet, tree in zip(particles.tolist(), trees, strict=True):
        found = np.stack([tree[name].to_numpy() for name in FIELDS], axis=1)
        np.testing.assert_allclose(found, fastjets_nodes(jet, kt_min, delta_min), atol=1e-5)


def test_two_particles_across_phi_of_pi():
    jet = {"pt": [[30.0, 10.0]], "eta": [[0.1, 0.4]], "phi": [[np.pi - 0.2, 0.2 - np.pi]]}
    mass = np.sqrt(2 * 300 * (np.cosh(0.3) - np.cos(0.4)))
    expected = [np.log(10 * 0.5), np.arctan(0.3 / 0.4), np.log(mass), np.log(0.25)]
    found = LundTreeEncoder(["ln_kt", "psi", "ln_m", "ln_z"]).transform(jet).lund.features
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


def test_ties_and_twins_do_not_depend_on_the_order():
    eta, phi = np.tile(np.mgrid[:3, :3].reshape(2, 9) / 8, 2)
    grid = skjet.as_jets({"pt": [np.arange(18) % 4 + 1.0], "eta": [eta], "phi": [phi]}).constituents
    trees = [LundTreeEncoder().transform(shuffled(grid, seed)).lund for seed in range(3)]
    assert trees[0].tolist() == trees[1].tolist() == trees[2].tolist()
    assert trees[0].features[0].to_numpy().shape == (17, 5)
    assert np.isfinite(trees[0].features[0].to_numpy()).all()


def test_a_jet_has_a_node_fewer_than_particles_up_to_the_limit():
    rng = np.random.default_rng(0)

    def jets(*sizes):
        return {name: [rng.random(n) + 0.01 for n in sizes] for name in ("pt", "eta", "phi")}

    assert ak.num(LundTreeEncoder().transform(jets(0, 1, 4096, 2)).lund).tolist() == [0, 0, 4095, 1]
    with pytest.raises(ValueError, match="the limit is 4096"):
        LundTreeEncoder().transform(jets(4097))


@pytest.mark.parametrize("features", [[], ["ln_z", "ln_z"], ["lnKt"]])
def test_unknown_features_are_refused(features, X):
    with pytest.raises(ValueError, match="features must be some of"):
        LundTreeEncoder(features).fit(X)


@pytest.fixture(scope="module")
def fitted(X, y):
    return make_tagger("lundnet").fit(X, y)


def test_the_tree_survives_slicing_joining_parquet_and_streaming(fitted, X, tmp_path):
    expected, encoded, rows = fitted.predict_proba(X), fitted[0].transform(X), np.arange(90, 0, -7)
    ak.to_parquet(encoded, tmp_path / "trees.parquet", row_group_size=20)
    ak.to_parquet(X, tmp_path / "jets.parquet", row_group_size=20)
    for jets in (
        encoded,
        ak.concatenate([encoded[:30], encoded[30:]]),
        ak.from_parquet(tmp_path / "trees.parquet"),
        open_jets(tmp_path / "trees.parquet", buffer_size=8)[0],
        fitted[0].transform(open_jets(tmp_path / "jets.parquet", buffer_size=8)[0]),
        fitted[0].transform(read_jets(tmp_path / "jets.parquet", inputs_of=fitted)[0]),
        fitted[0].transform(LundTreeEncoder(["psi"], kt_min=5).transform(X)),
    ):
        np.testing.assert_allclose(fitted[-1].predict_proba(jets[rows]), expected[rows], atol=1e-5)
    skjet.io.score_files(fitted, tmp_path / "jets.parquet", tmp_path / "scores", suffix=".parquet")
    (scores,) = map(ak.from_parquet, (tmp_path / "scores").iterdir())
    np.testing.assert_allclose(scores[scores.fields[-1]], expected[:, 1], atol=1e-5)


def test_a_network_refuses_other_trees(fitted, X, y):
    net, encoded = fitted[-1], fitted[0].transform(X)
    tree = encoded.lund
    for broken in (tree[tree.ln_z > -3], tree[ak.argsort(tree.ln_kt)]):
        with pytest.raises(ValueError, match="removed or reordered.* in jet"):
            net.predict(ak.with_field(encoded, broken, "lund"))
    other = LundTreeEncoder(kt_min=2).transform(X)
    with pytest.raises(ValueError, match="'kt_min': 2.0.*trained on.*'kt_min': 0.5"):
        net.predict(other)
    for jets in (X, ak.concatenate([encoded, other])):
        with pytest.raises(ValueError, match=r"Add LundTreeEncoder\(\)"):
            net.predict(jets)
    with pytest.raises(ValueError, match="takes the Lund tree alone"):
        make_tagger("lundnet")[-1].fit(JetConstituentFeaturizer().transform(encoded), y)
    for name in ("particlenet", "part", "rpcn"):
        with pytest.raises(ValueError, match="Remove LundTreeEncoder"):
            make_tagger(name).fit(encoded, y)
    with pytest.raises(ValueError, match="Put it first"):
        LundTreeEncoder().transform(JetConstituentFeaturizer().transform(X))


def test_augmentation_leaves_the_tree_alone(fitted, X, y):
    assert fitted[-1].augmentation_.applied == []
    for augmentation in (Rotation(), ParticleDropout(collection="lund", invariant=["parent"])):
        with pytest.raises(ValueError, match="the Lund tree is made once"):
            make_tagger("lundnet", augment=[augmentation]).fit(X, y)


def test_trees_of_padded_and_unpadded_jets_cannot_be_joined(fitted, X):
    samples = X.constituents[:2], ak.pad_none(X.constituents[:2], 200)
    with pytest.raises(ValueError, match="Join the jets first"):
        fitted[-1].predict(ak.concatenate([fitted[0].transform(x) for x in samples]))
