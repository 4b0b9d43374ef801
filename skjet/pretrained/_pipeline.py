"""A converted network behind its transformers."""

from sklearn.pipeline import Pipeline

from skjet import classifiers
from skjet._weaver.network import Network
from skjet.classifiers._fine_tuning import bare_copy
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder


def fitted_pipeline(
    network: Network, featurizer: JetConstituentFeaturizer, encoder: PairwiseInteractionEncoder
) -> Pipeline:
    """The encoder is left out if the network takes no pair features."""
    class_name, state = network
    net = getattr(classifiers, class_name)(**state["architecture"])
    net._restore(state)
    net.pretrained = bare_copy(net)  # so that fit, on it or on a clone, fine-tunes
    pairs = [] if state["architecture"].get("pair_channels") is None else [("pairs", encoder)]
    return Pipeline([("features", featurizer), *pairs, ("net", net)])
