import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from skjet import JetConstituentFeaturizer, JetImager, ResNeXtClassifier
from skjet._jets import flatten_jets
from tests.helpers import batch_of, module_of


def dense(X, **params):
    return JetImager(output="dense", **params).fit_transform(X)


def jet_at(eta, phi, pt):
    axis = {"jet_pt": [100.0], "jet_eta": [0.0], "jet_phi": [0.0]}
    return {"part_pt": [pt], "part_eta": [eta], "part_phi": [phi]} | axis


def test_images_equal_numpys_histograms(X):
    channels = ("pt", "charged_pt", "neutral_pt", "multiplicity", "charged_multiplicity")
    found = dense(X[:8], size=20, extent=1.0, channels=channels)
    jets = JetConstituentFeaturizer(["pt_rel"], None, None).transform(X[:8]).constituents
    for image, p in zip(found, jets, strict=True):
        z, charged = p.features.to_numpy()[:, 0], p.charge.to_numpy() != 0
        for channel, weights in zip(
            image, (z, z * charged, z * ~charged, None, 1.0 * charged), strict=True
        ):
            expected = np.histogram2d(
                *p.points.to_numpy().T, 20, [(-0.5, 0.5)] * 2, weights=weights
            )
            np.testing.assert_allclose(channel, expected[0], atol=1e-6)


@pytest.mark.parametrize(("normalization", "value"), [("jet_pt", 0.3), ("sum", 1), (None, 30)])
def test_default_pixels_and_normalization(normalization, value):
    image = dense(jet_at([0.03, 0.9], [-0.01, 0], [30.0, 5.0]), normalization=normalization)
    assert image.shape == (1, 1, 64, 64)
    assert image[0, 0, 33, 31] == image.sum() == pytest.approx(value)


def test_alignment_undoes_shifts_rotations_and_mirroring():
    points, pt = np.array([[0.11, 0.02], [-0.31, 0.13], [-0.12, -0.24]]), [60.0, 25.0, 15.0]
    turn = np.array([[np.cos(2), np.sin(2)], [-np.sin(2), np.cos(2)]])
    moved = (points * [1, -1]) @ turn + [0.1, -0.2]
    first, second = (jet_at(*p.T.tolist(), pt) for p in (points, moved))
    options = dict.fromkeys(("center", "rotate", "flip"), True)
    np.testing.assert_allclose(dense(first, **options), dense(second, **options), 1e-6)
    for left_out in options:
        fewer = options | {left_out: False}
        assert not np.allclose(dense(first, **fewer), dense(second, **fewer))


def test_the_network_paints_the_dense_images_from_far_less_memory(X):
    imager = JetImager(channels=("pt", "multiplicity"))
    jets, expected = imager.transform(X), dense(X, channels=imager.channels)
    assert ak.to_packed(jets).nbytes < expected.nbytes / 10
    classifier = ResNeXtClassifier()
    backbone = module_of(classifier, image=flatten_jets(jets).constituents.schema.image).backbone
    painted = []
    backbone.layers.register_forward_pre_hook(lambda _, args: painted.append(args[0]))
    with torch.no_grad():
        backbone(batch_of(classifier, jets))
    np.testing.assert_allclose(painted[0], expected, atol=1e-6)


@pytest.mark.parametrize("output", ["flat", "csr"])
def test_any_classifier_can_follow(sample, output):
    X, y = sample
    model = make_pipeline(JetImager(12, output=output), RandomForestClassifier(20, random_state=0))
    assert model.fit(X[:1000], y[:1000]).score(X[-500:], y[-500:]) > 0.75
    assert len(model[0].get_feature_names_out()) == 144


def test_errors_name_the_cure(sample, y):
    with pytest.raises(ValueError, match="output='csr'"):
        dense(sample[0], size=1024)
    with pytest.raises(ValueError, match="'charge' or 'pdgId'"):
        dense(jet_at([0.0], [0.0], [1.0]), channels=["charged_pt"])
    with pytest.raises(ValueError, match="Add JetImager"):
        ResNeXtClassifier().fit(sample[0][:96], y)
