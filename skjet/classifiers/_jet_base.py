"""The part of a classifier that is about jets: reading them, and a backbone under a head."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.stream import FileBackedJets
from skjet._training.data import InputRows, JetInputs
from skjet._training.streaming import StreamedInputs
from skjet._utils.limits import MAX_VALUES
from skjet.classifiers._base import NetworkClassifier
from skjet.nn.backbone import Backbone
from skjet.nn.tagger import Tagger


@dataclass(kw_only=True, repr=False, eq=False)
class JetClassifier(NetworkClassifier):
    """A tagger. Subclasses name their inputs and build their network."""

    head: int | Sequence[int] = ()
    head_activation: str = "relu"
    dropout: float = 0.1
    jet_features: Sequence[str] = ()

    #: The per-particle fields that the network reads.
    _particle_inputs: ClassVar[tuple[str, ...]] = ("features",)
    #: Whether dropout also acts on the backbone's output.
    _drops_embedding: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict] = NetworkClassifier._parameter_constraints | {
        "jet_features": [list, tuple],
        "head": [Integral, "array-like"],
        "head_activation": [StrOptions({"relu", "gelu"})],
        "dropout": [Interval(Real, 0, 1, closed="left")],
    }

    @abstractmethod
    def _build_backbone(self, spec: dict) -> Backbone: ...

    def _build_module(self, spec: dict, n_classes: int) -> Tagger:
        return Tagger(
            self._build_backbone(spec),
            n_classes,
            positive_ints(self.head, "head"),
            self.dropout,
            n_jet_features=len(self.jet_features),
            backbone_dropout=self.dropout if self._drops_embedding else 0.0,
            activation=self.head_activation,
        )

    def _read(
        self, X: Any, name: str, spec: dict | None, architecture: dict
    ) -> tuple[InputRows, dict]:
        def read(jets: FlatJets) -> tuple[JetInputs, dict]:
            return self._read_jets(jets, name, spec, architecture)

        if not isinstance(X, FileBackedJets):
            return read(flatten_jets(X))
        (inputs, found), schema = X._head(lambda jets: (read(jets), jets.constituents.schema))
        X = X._reading_only({"constituents": {*inputs.particles, *schema.fields_read}})
        streamed = StreamedInputs(X, lambda jets: read(jets)[0])
        return streamed if len(X) > X.buffer_size else streamed.load(), found

    def _read_jets(
        self, jets: FlatJets, name: str, spec: dict | None, architecture: dict
    ) -> tuple[JetInputs, dict]:
        inputs, found = self._inputs(jets, name, architecture)
        # Digests of code change with the Python version, so only fit compares them.
        schema = jets.constituents.schema
        digests = {"features": schema.functions, "pairs": schema.pairs and schema.pairs.functions}
        digests = {step: digest for step, digest in digests.items() if digest}
        found |= {"functions": digests} if digests else {}
        if spec is not None and _comparable(found) != _comparable(spec):
            if spec.get("features") and not found["features"]:
                raise self._missing_step(name, "per-particle features", "its featurizer")
            raise ValueError(_mismatch(name, _comparable(found), _comparable(spec)))
        if architecture["jet_features"]:
            inputs.per_jet["jet_features"] = _jet_features(jets, architecture["jet_features"])
        return inputs, found

    def _inputs(self, jets: FlatJets, name: str, architecture: dict) -> tuple[JetInputs, dict]:
        """The network's inputs, and what earlier steps did as far as the network depends on it."""
        if not features_of(jets) or "features" not in jets.particles:
            raise self._missing_step(name, "per-particle features", "JetConstituentFeaturizer()")
        return JetInputs(jets, self._particle_inputs), {"features": features_of(jets)}

    @torch.no_grad()
    def _inspect(self, X: Any, values_per_pair: int) -> Iterator[tuple[int, list[Tensor]]]:
        """Each jet's number of particles, and what the backbone records while it runs on it."""
        check_is_fitted(self)
        inputs, _ = self._read_jets(flatten_jets(X), "X", self.input_spec_, self.architecture_)
        if values_per_pair * np.square(inputs.sizes).sum() > MAX_VALUES:
            raise ValueError("The matrices of these jets exceed 8 GiB. Pass fewer at a time.")
        device = torch.device(self._ready_net().device)
        for row, n in enumerate(inputs.sizes):
            recorded: list[Tensor] = []
            self.module_.eval().backbone(inputs.take(np.array([row]), device), recorded)
            yield int(n), recorded

    def _missing_step(self, name: str, what: str, step: str, otherwise: str = "") -> ValueError:
        if name == "X_val":
            return ValueError(
                f"X_val has no {what}: it must pass through the same transformers as X. Use "
                "Pipeline(..., transform_input=['X_val']) with "
                "sklearn.set_config(enable_metadata_routing=True), or transform it yourself."
            )
        return ValueError(
            f"{type(self).__name__} needs {what}. Add {step} before it in the pipeline{otherwise}."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


def features_of(jets: FlatJets) -> list[list]:
    return [list(feature) for feature in jets.constituents.schema.features]


def positive_ints(values: Any, name: str, at_least: int = 0) -> tuple[int, ...]:
    """A number, or a flat sequence of numbers, as a tuple."""
    items = tuple(values) if isinstance(values, Sequence | np.ndarray) else (values,)
    if len(items) < at_least or not all(
        isinstance(item, Integral) and int(item) > 0 for item in items
    ):
        raise ValueError(f"{name} must hold positive integers; got {values!r}.")
    return tuple(map(int, items))


def _comparable(spec: dict) -> dict:
    return {key: value for key, value in spec.items() if key != "functions"}


def _jet_features(jets: FlatJets, names: Sequence[str]) -> np.ndarray:
    values = np.stack([jets.jet_column(name) for name in names], axis=1).astype(np.float32)
    if len(bad := np.argwhere(~np.isfinite(values))):
        raise ValueError(
            f"The per-jet field {names[bad[0, 1]]!r} is NaN, infinite or None in jet {bad[0, 0]}. "
            "Fill in a value, for example with ak.nan_to_num or ak.fill_none."
        )
    return values


def _mismatch(name: str, found: dict, expected: dict) -> str:
    key = next(key for key in expected | found if found.get(key) != expected.get(key))
    have, want = found.get(key), expected.get(key)
    if key == "features" and have and want:
        names = [[feature[0] for feature in features] for features in (have, want)]
        if names[0] == names[1]:
            return (
                f"The features of {name} are scaled differently from those that the network was "
                "trained on. Use the same fitted featurizer; sklearn.frozen.FrozenEstimator keeps "
                "a pipeline from refitting it."
            )
        have, want = names
    return (
        f"{name} has the {key} {have}, but the network was trained on {want}. Transform the jets "
        "with the same settings."
    )
