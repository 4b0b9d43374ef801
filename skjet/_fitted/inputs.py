"""What a network was trained on, and the check that other jets are like that."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from skjet._jets.scale import PtRange
from skjet._jets.schema import Feature, Image

_NAMED = 3  # expressions in an error; the observables alone are dozens


class Stage(NamedTuple):
    """The names of a network's inputs, when it was built or after fine-tuning added some."""

    features: dict[str, tuple[str, ...]]
    jet_features: tuple[str, ...]


@dataclass(frozen=True)
class InputSpec:
    #: For each collection, in the order in which the network joins them.
    features: dict[str, tuple[Feature, ...]]
    jet_features: tuple[str, ...] = ()
    pair_features: tuple[str, ...] = ()
    image: Image | None = None
    #: The definitions of named expressions, by ``collection.name``, and of jet observables.
    expressions: dict[str, str] = field(default_factory=dict)
    #: Digests of the user's functions. They change with Python's version, so only fit compares.
    functions: dict[str, str] = field(default_factory=dict)
    #: For each collection where it is known, how many components of a stored momentum made the
    #: jet axis. Imported weights have None, and take all that the jets bring.
    axis_columns: dict[str, int | None] = field(default_factory=dict)
    #: Likewise, what became of the jet energy correction; see :data:`skjet._jets.axis.Correction`.
    axis_correction: dict[str, str] = field(default_factory=dict)
    pt_range: PtRange | None = None
    #: See :data:`skjet.physics.pairs.NOISY_SELF_PAIRS`.
    noisy_self_pairs: bool = False
    #: Empty unless fine-tuning has changed the inputs.
    history: tuple[Stage, ...] = ()

    @property
    def stage(self) -> Stage:
        names = {name: tuple(f.name for f in features) for name, features in self.features.items()}
        return Stage(names, self.jet_features)

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The first is what the backbone takes."""
        return self.history or (self.stage,)

    @property
    def n_features(self) -> int | dict[str, int]:
        """As backbones take it: a number, or one for each of several collections."""
        counts = {name: len(names) for name, names in self.stages[0].features.items()}
        return counts if len(counts) > 1 else next(iter(counts.values()))

    def check(self, found: Self, name: str, may_add: bool = False) -> None:
        """Refuse jets, called ``name``, that were transformed in another way."""
        for collection, features in self.features.items():
            _check_features(name, collection, found.features[collection], features, may_add)
        changed = [key for key, x in self.expressions.items() if found.expressions.get(key) != x]
        comparisons: dict[str, list[Any]] = {
            "pair features": [list(found.pair_features), list(self.pair_features)],
            "image": [x and x._asdict() for x in (found.image, self.image)],
            "expressions": [
                {key: x.expressions.get(key) for key in changed[:_NAMED]} for x in (found, self)
            ],
        }
        for what, (have, want) in comparisons.items():
            if have != want:
                raise ValueError(_mismatch(name, what, have, want))

    def continued_by(self, found: Self) -> Self:
        """The inputs of a network that starts from this one's weights and trains on ``found``."""
        if any(found.functions.get(key) != digest for key, digest in self.functions.items()):
            raise ValueError(
                "Your own feature functions differ from those that the network was trained on. "
                "Reuse the transformers of its pipeline."
            )
        self.check(found, "X", may_add=True)
        if lacking := [name for name in self.jet_features if name not in found.jet_features]:
            raise ValueError(f"The network was trained with {lacking}. List them in jet_features.")
        order = {name: found.features[name] for name in self.features | found.features}
        ranges = [*(self.pt_range or ()), *(found.pt_range or ())]
        result = replace(
            found,
            features=order,
            pt_range=PtRange(min(ranges), max(ranges)) if ranges else None,
            noisy_self_pairs=self.noisy_self_pairs,
            history=self.history,
        )
        if result.stage == self.stage:
            return result
        added = _count(result.stage) > _count(self.stage)
        return replace(result, history=self.stages + (result.stage,) * added)

    def to_state(self) -> dict[str, Any]:
        """For the model file. Released files fix these keys."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        image, pt_range = state.get("image"), state.get("pt_range")
        typed: dict[str, Any] = {
            "features": {c: tuple(Feature(*f) for f in x) for c, x in state["features"].items()},
            "image": image and Image(*image),
            "pt_range": pt_range and PtRange(*pt_range),
            "history": tuple(Stage(*stage) for stage in state.get("history", ())),
        }
        return cls(**state | typed)


def _count(stage: Stage) -> int:
    return sum(map(len, stage.features.values())) + len(stage.jet_features)


def _check_features(
    name: str, collection: str, have: tuple[Feature, ...], want: tuple[Feature, ...], may_add: bool
) -> None:
    if have == want or (may_add and set(want) <= set(have)):
        return
    names = [[feature.name for feature in features] for features in (have, want)]
    if names[0] != names[1] and not (may_add and set(names[1]) <= set(names[0])):
        raise ValueError(_mismatch(name, f"{collection!r} features", *names))
    raise ValueError(
        f"The features {[f.name for f in want if f not in have]} of {name} are scaled differently "
        "from those that the network was trained on. Use the same fitted featurizer, or give its "
        "constants to a new one: scaling=featurizer.scaling_."
    )


def _mismatch(name: str, what: str, have: Any, want: Any) -> str:
    return (
        f"{name} has the {what} {have}, but the network was trained on {want}. Transform the jets "
        "with the same settings."
    )
