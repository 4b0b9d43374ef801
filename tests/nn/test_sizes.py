import pytest

import skjet
from skjet._jets.schema import Image
from tests.helpers import count_parameters, module_of

IMAGE = Image(64, 1.6, "jet_pt", ("pt",), False, False, False)
JETCLASS_PFN = skjet.PFNClassifier((128,) * 3, head=(128,) * 3)


@pytest.mark.parametrize(
    ("classifier", "n_features", "n_classes", "published", "last_digit"),
    [
        (skjet.ParticleNetClassifier(), 7, 2, 366e3, 1e3),
        (skjet.ParticleNetClassifier(), 17, 10, 370e3, 1e3),
        (skjet.ParticleNetLiteClassifier(), 7, 2, 26e3, 1e3),
        (skjet.ParTClassifier(), 17, 10, 2.14e6, 1e4),
        (skjet.ParTClassifier(pair_channels=None), 17, 10, 2.13e6, 1e4),
        (skjet.PFNClassifier(), 7, 2, 82e3, 1e3),
        (JETCLASS_PFN, 17, 10, 86_154, 1),
        (skjet.PCNNClassifier(), 7, 2, 348e3, 1e3),
        # The JetClass code gives its convolutions 1,056 biases, which the norms after them cancel.
        (skjet.PCNNClassifier(128), 17, 10, 354_540 - 1_056, 1),
        (skjet.ResNeXtClassifier(), 0, 2, 1_457_314, 1),
        (skjet.LorentzNetClassifier(), 0, 2, 224e3, 1e3),
        (skjet.LGATrSlimClassifier(), 7, 2, 268e3, 1e3),
    ],
)
def test_parameter_counts_are_the_papers(classifier, n_features, n_classes, published, last_digit):
    found = count_parameters(module_of(classifier, n_features, n_classes, IMAGE))
    assert abs(found - published) < last_digit, found
