"""A converted network behind its transformers."""

from collections.abc import Sequence

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skjet import classifiers, regressors
from skjet._fitted.network import FittedNetwork
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder
from skjet.tasks import RegressionTask


def fitted_pipeline(
    network: FittedNetwork,
    featurizers: Sequence[JetConstituentFeaturizer],
    encoder: PairwiseInteractionEncoder,
) -> Pipeline:
    """The encoder is left out if the network takes no pair features."""
    if isinstance(network.task, RegressionTask):
        estimator = getattr(regressors, f"{network.kind}Regressor")
    else:
        estimator = getattr(classifiers, f"{network.kind}Classifier")
    tasks = {name: clone(task) for name, task in network.tasks.items()}
    net = estimator(**network.architecture, tasks=tasks or None)
    net._adopt(network)
    net.pretrained = net._bare_copy()  # so that fit, on it or on a clone, fine-tunes
    first, *others = featurizers
    steps = [("features", first), *((f"{f.collection}_features", f) for f in others)]
    pairs = [("pairs", encoder)] if network.inputs.pair_features else []
    return Pipeline([*steps, *pairs, ("net", net)])
