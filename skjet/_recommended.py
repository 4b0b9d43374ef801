"""The pipeline that gave the best tagger for the time in ``benchmarks/accuracy.py``."""

from typing import Any

from sklearn.pipeline import Pipeline

from skjet._training.recipe import Recipe
from skjet.classifiers import ParticleNetClassifier
from skjet.preprocessing import (
    JetConstituentFeaturizer,
    JetObservableEncoder,
    PairwiseInteractionEncoder,
)

_SHARED = {"pair_features": True, "optimizer": "muon", "schedule": "trapezoid"}
_SIZES: dict[str, dict[str, Any]] = {
    "small": {"k": 6, "channels": ((32, 32), (48, 48)), "head": (128,)}
    | {"max_epochs": 14, "lr": 5e-3, "weight_decay": 0.4},
    "medium": {"k": 8, "channels": ((48, 48), (64, 64), (96, 96)), "head": (192,)}
    | {"max_epochs": 14, "lr": 5e-3, "weight_decay": 0.4},
    "large": {"k": 16, "channels": (64, 128, 256), "head": (256,)}
    | {"max_epochs": 20, "lr": 3e-3, "weight_decay": 0.01},
}


def make_tagger(size: str = "small", *, features: Any = "kin", **net_params: Any) -> Pipeline:
    """The recommended tagger: a ParticleNet that is also given physics.

    It takes substructure observables beside the particles, and Lorentz-invariant pair features on
    its edges. The result is an ordinary pipeline, with the steps ``observables``, ``features``,
    ``pairs`` and ``net``.

    Parameters
    ----------
    size : {"small", "medium", "large"}, default="small"
        ``"small"`` trains on 20,000 jets in about a minute of one core. ``"medium"`` takes three
        times as long, and has room to learn from more jets. ``"large"`` has the layers of the
        paper's ParticleNet, for millions of jets on a GPU; its recipe has not been tuned.
    features : str or list, default="kin"
        As for :class:`JetConstituentFeaturizer`. ``"kinpid"`` adds the particles' types, and
        ``"full"`` also their displacements.
    **net_params
        Parameters of :class:`ParticleNetClassifier`, such as ``random_state``.

    Examples
    --------
    >>> import skjet
    >>> X, y = skjet.datasets.load_top_sample(return_X_y=True)
    >>> skjet.make_tagger(max_epochs=1).fit(X[:200], y[:200]).predict_proba(X[-3:]).shape
    (3, 2)
    """
    if not isinstance(size, str) or size not in _SIZES:
        raise ValueError(f"size must be one of {list(_SIZES)}; got {size!r}.")
    params: dict[str, Any] = _SHARED | _SIZES[size]
    if net_params.get("recipe") == "paper":
        params |= dict.fromkeys(Recipe._fields, "auto")
    if net_params.get("pretrained") is not None:  # the sizes' rates are for random weights
        params["lr"] = "auto"
    net = ParticleNetClassifier(**params).set_params(**net_params)
    return Pipeline(
        [
            ("observables", JetObservableEncoder()),
            ("features", JetConstituentFeaturizer(features)),
            ("pairs", PairwiseInteractionEncoder()),
            ("net", net),
        ]
    )
