"""A converted network behind its transformers."""

from sklearn.pipeline import Pipeline

from skjet import classifiers
from skjet._fitted.network import FittedNetwork
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder


def fitted_pipeline(
    network: FittedNetwork,
    featurizer: JetConstituentFeaturizer,
    encoder: PairwiseInteractionEncoder,
) -> Pipeline:
    """The encoder is left out if the network takes no pair features."""
    net = getattr(classifiers, f"{network.kind}Classifier")(**network.architecture)
    net._adopt(network)
    net.pretrained = net._bare_copy()  # so that fit, on it or on a clone, fine-tunes
    pairs = [("pairs", encoder)] if network.inputs.pair_features else []
    return Pipeline([("features", featurizer), *pairs, ("net", net)])
