"""The published taggers."""

import os

from sklearn.pipeline import Pipeline

from skjet._weaver.published import published_network, published_transformers
from skjet.pretrained._pipeline import fitted_pipeline


def fetch_pretrained(name: str, *, data_home: str | os.PathLike | None = None) -> Pipeline:
    """Download a published tagger, once, and return it as a fitted pipeline.

    Parameters
    ----------
    name : str
        ``ParticleNet_`` or ``ParT_``, followed by the feature set: ``kin``, ``kinpid`` or ``full``.
        Or ``Sophon``, with JetClass-II's 188 classes.
    data_home : path, optional
        The cache; by default ``$SKJET_DATA``, or else the user's cache folder. Without a network,
        put ``<name>.pt`` there. ``$SKJET_MODELS_URL`` names a mirror.
    """
    return fitted_pipeline(published_network(name, data_home), *published_transformers(name))
