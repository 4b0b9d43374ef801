import pytest

import skjet
from tests.helpers import count_parameters

IMAGE = {"image": {"size": 64, "channels": ["pt"]}}
JETCLASS_PFN = skjet.PFNClassifier((128,) * 3, head=(128,) * 3)


def features(n):
    return {"features": range(n), "pair features": range(4)}


@pytest.mark.parametrize(
    ("classifier", "spec", "n_classes", "published", "last_digit"),
    [
        (skjet.ParticleNetClassifier(), features(7), 2, 366e3, 1e3),
        (skjet.ParticleNetClassifier(), features(17), 10, 370e3, 1e3),
        (skjet.ParticleNetLiteClassifier(), features(7), 2, 26e3, 1e3),
        (skjet.ParTClassifier(), features(17), 10, 2.14e6, 1e4),
        (skjet.ParTClassifier(pair_channels=None), features(17), 10, 2.13e6, 1e4),
        (skjet.PFNClassifier(), features(7), 2, 82e3, 1e3),
        (JETCLASS_PFN, features(17), 10, 86_154, 1),
        (skjet.PCNNClassifier(), features(7), 2, 348e3, 1e3),
        # The JetClass code gives its convolutions 1,056 biases, which the norms after them cancel.
        (skjet.PCNNClassifier(128), features(17), 10, 354_540 - 1_056, 1),
        (skjet.ResNeXtClassifier(), IMAGE, 2, 1_457_314, 1),
        (skjet.LorentzNetClassifier(), features(0), 2, 224e3, 1e3),
        (skjet.LGATrSlimClassifier(), features(7), 2, 268e3, 1e3),
    ],
)
def test_parameter_counts_are_the_papers(classifier, spec, n_classes, published, last_digit):
    found = count_parameters(classifier._build_module(spec, n_classes))
    assert abs(found - published) < last_digit, found
