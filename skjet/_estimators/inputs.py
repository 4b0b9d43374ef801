"""From transformed jets to what a network takes of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from skjet._fitted.inputs import InputSpec
from skjet._jets import FlatJets
from skjet._jets.axis import stored_axis
from skjet._jets.flat import COLLECTION, Collection
from skjet._jets.schema import INPUT_POSITION
from skjet._jets.tree import TREE, check_links, with_roots
from skjet._training.jet_inputs import ASIDE, JetInputs
from skjet.physics import P4
from skjet.physics.pairs import NOISY_SELF_PAIRS
from skjet.tasks import ParticleTask, Task

_PIXELS_PER_PARTICLE = 64  # of equal cost in memory, for sizing batches
_PAIR_HEAD_COST = 4
_OBSERVABLE = "observable "  # before a field's name, among the expressions
_MAX_PAIR_HEAD_PARTICLES = 512


@dataclass(frozen=True)
class Needs:
    """What a network reads of each collection."""

    #: The estimator's name, for errors.
    who: str
    features: Literal["required", "optional", "unused"] = "required"
    points: bool = False
    momenta: bool = False
    #: Whether it sees only the Lorentz invariants of those momenta.
    lorentz_invariant: bool = False
    pairs: bool = False
    #: The setting with which it does without pair features, for errors.
    no_pairs: str = "pair_channels=None"
    image: bool = False
    #: Whether it reads the Lund tree, and no particles.
    tree: bool = False
    several_collections: bool = True
    #: In a jet, over all collections.
    max_particles: int | None = None
    #: For sizing batches at inference: what each particle and each jet cost, in usual particles.
    particle_cost: int = 1
    fixed_cost: int = 0


def describe(jets: FlatJets, needs: Needs, name: str, expected: InputSpec | None) -> InputSpec:
    """What transformers did to the jets called ``name``, as far as the network depends on it."""
    _check_schemas_kept(jets, name)
    schemas = {key: x.schema for key, x in jets.collections.items()}
    used = sorted((k for k, x in schemas.items() if x.features), key=lambda k: (k != COLLECTION, k))
    if (needs.tree or (expected and TREE in expected.features)) and TREE not in used:
        raise _missing_step(needs, name, "Lund trees", "LundTreeEncoder()")
    if needs.tree and used != [TREE]:
        raise ValueError(
            f"{needs.who} takes the Lund tree alone, but {used} are featurized. Remove the "
            "featurizers of the others."
        )
    for key, features in expected.features.items() if expected else ():
        if features and key not in used:
            step = "JetConstituentFeaturizer" + f"(collection={key!r})" * (key != COLLECTION)
            raise _missing_step(needs, name, "per-particle features", step)
    if needs.features == "required" and not used:
        raise _missing_step(needs, name, "per-particle features", "JetConstituentFeaturizer()")
    if needs.features != "required" and COLLECTION not in used:
        used.insert(0, COLLECTION)
    if not needs.several_collections and used != [COLLECTION]:
        raise ValueError(f"{needs.who} takes the constituents alone, but {used} are featurized.")
    main = schemas[COLLECTION]
    observables = {_OBSERVABLE + field: text for field, text in main.observables}
    if (
        expected
        and not observables
        and any(k.startswith(_OBSERVABLE) for k in expected.expressions)
    ):
        raise _missing_step(needs, name, "jet observables", "JetObservableEncoder()")
    if needs.image and main.image is None:
        raise _missing_step(needs, name, "images", "JetImager()")
    if needs.pairs and main.pairs is None:
        _require_momenta(jets, needs, used)
        plain = f", or pass {needs.no_pairs} to do without"
        raise _missing_step(needs, name, "pair features", "PairwiseInteractionEncoder()", plain)
    pairs = main.pairs if needs.pairs else None
    has_axis = needs.image or needs.features != "unused"
    functions = {key: schemas[key].functions for key in used} | {"pairs": pairs and pairs.functions}
    return InputSpec(
        {key: () if needs.image else schemas[key].features for key in used},
        pair_features=pairs.names if pairs else (),
        image=main.image if needs.image else None,
        expressions={f"{k}.{n}": text for k in used for n, text in schemas[k].expressions}
        | observables,
        jet_features=tuple(field for field, _ in main.observables),
        functions={key: digest for key, digest in functions.items() if digest},
        axis_columns={key: schemas[key].axis_columns for key in used if has_axis},
        axis_correction={key: schemas[key].axis_correction for key in used if has_axis},
    )


def extract(
    jets: FlatJets, needs: Needs, name: str, spec: InputSpec, tasks: Mapping[str, Task]
) -> JetInputs:
    """The network's inputs from jets that agree with ``spec``, and the particles' targets."""
    spec.check(describe(jets, needs, name, spec), name)
    _check_axis(jets, name, spec)
    if spec.pt_range:
        spec.pt_range.check(jets)
    of_backbone = list(spec.stages[0].features)
    pairs = jets.constituents.schema.pairs if needs.pairs else None
    if TREE in of_backbone and (needs.momenta or needs.points or pairs):
        _refuse_tree(jets.collections[TREE], needs)
    if needs.momenta or pairs:
        _require_momenta(jets, needs, of_backbone)
    shared = (*(pairs.fields if pairs else P4 * needs.momenta), *("points",) * needs.points)
    shared += ("pixel", "pixel_values") * needs.image + ("parent",) * needs.tree
    collections = {}
    for key, features in spec.features.items():
        names = ("features",) if features and needs.features != "unused" else ()
        collections[key] = _only(jets, needs, key, names + shared * (key in of_backbone))
    if needs.tree:
        check_links(jets.collections[TREE])
        collections[TREE] = with_roots(collections[TREE])
    inputs = JetInputs(collections)
    inputs.particle_cost, inputs.fixed_cost = needs.particle_cost, needs.fixed_cost
    if spec.image:
        inputs.fixed_cost = spec.image.size**2 // _PIXELS_PER_PARTICLE
    if spec.jet_features:
        inputs.per_jet["jet_features"] = _jet_features(jets, spec.jet_features)
    if pairs:
        inputs.pair_formulas = _pair_formulas(jets, spec)
    _check_size(inputs.sizes, needs.max_particles, name, needs.who)
    for task_name, task in tasks.items():
        if isinstance(task, ParticleTask):
            if needs.tree:
                raise ValueError(
                    f"The task {task_name!r} needs a network that encodes each particle, but "
                    f"{needs.who} sees splittings. Use another, such as ParticleNet."
                )
            check_particle_task(task, inputs, spec, name)
            collections[task.collection].fields[ASIDE + task_name] = task.encode(task.read(jets))
    return inputs


def check_particle_task(task: ParticleTask, inputs: JetInputs, spec: InputSpec, name: str) -> None:
    if task.collection not in (known := list(spec.stages[0].features)):
        raise ValueError(
            f"{type(task).__name__} is on {task.collection!r}, but the network encodes the "
            f"particles of {known}. Set its collection to one of those."
        )
    if task.on_pairs:
        counts = inputs.collections[task.collection].counts
        _check_size(counts, _MAX_PAIR_HEAD_PARTICLES, name, type(task).__name__)
        inputs.particle_cost = max(inputs.particle_cost, _PAIR_HEAD_COST)


def _only(jets: FlatJets, needs: Needs, key: str, names: tuple[str, ...]) -> Collection:
    particles = jets.collections[key]
    if "points" in names and "points" not in particles.fields:
        raise ValueError(
            f"{needs.who} finds neighbours by their angles to the jet, but {key!r} has neither "
            "four-momenta nor fields called etarel and phirel (or deta and dphi). Add them, or use "
            "a network without neighbours, such as ParTClassifier(pair_channels=None)."
        )
    if lacking := [name for name in names if name not in particles.fields]:
        raise ValueError(f"{needs.who} needs the fields {lacking} of the collection {key!r}.")
    return Collection(particles.offsets, {name: particles.fields[name] for name in names})


def _refuse_tree(nodes: Collection, needs: Needs) -> None:
    if not nodes.has_momenta and "points" not in nodes.fields:
        raise ValueError(
            f"{needs.who} needs momenta or angles, which the Lund tree's nodes do not have. "
            "Remove LundTreeEncoder, or use LundNet or a network on features alone, such as PFN."
        )


def _require_momenta(jets: FlatJets, needs: Needs, keys: list[str]) -> None:
    if lacking := [key for key in keys if not jets.collections[key].has_momenta]:
        cure = f"Pass {needs.no_pairs}" if needs.pairs else "Use a network on features alone"
        raise ValueError(f"{needs.who} needs four-momenta, but {lacking} have none. {cure}.")


def _check_schemas_kept(jets: FlatJets, name: str) -> None:
    """A collection that had been featurized must not quietly count as one that was not."""
    fields = {key: column.fields for key, column in jets.per_jet.items()}
    fields |= {k: list(x.fields) for k, x in jets.collections.items() if not x.schema.fields_read}
    for key, names in fields.items():
        if INPUT_POSITION in names and ("features" in names or "pixel" in names):
            raise ValueError(
                f"The collection {key!r} of {name} has been transformed, but no longer says how. "
                "That happens in concatenating jets from different transformers, and on the way "
                "through pandas. Join and convert the jets first, and transform them afterwards."
            )


def _check_axis(jets: FlatJets, name: str, spec: InputSpec) -> None:
    for key, expected in spec.axis_columns.items():
        schema = jets.collections[key].schema
        if expected is None:
            expected = stored_axis(jets).shape[1] if schema.axis_from_fit else schema.axis_columns
        if schema.axis_columns != expected:
            kinds = {0: "the constituents' sum", 3: "a stored direction", 4: "a stored momentum"}
            raise ValueError(
                f"The features of {name} are measured from {kinds[schema.axis_columns]}, but the "
                f"network expects {kinds[expected]}. The transformer has been fitted again or "
                "changed without it, as by a fit that failed. Fit or load the whole pipeline again."
            )
        corrections: set[Any] = {schema.axis_correction, spec.axis_correction.get(key, "optional")}
        axes = [stored_axis(jets, expected, x) for x in corrections if len(corrections) > 1]
        if axes and not np.array_equal(axes[0], axes[1], equal_nan=True):
            raise ValueError(
                f"The features of {name} and the network disagree on whether the jets' momentum is "
                "raw or corrected. The transformer has been fitted again or changed without it, as "
                "by a fit that failed. Fit or load the whole pipeline again."
            )


def _check_size(sizes: np.ndarray, limit: int | None, name: str, who: str) -> None:
    if limit and sizes.max(initial=0) > limit:
        raise ValueError(
            f"Jet {sizes.argmax()} of {name} has {sizes.max()} particles; {who}'s limit is "
            f"{limit}. Keep the hardest with JetConstituentFeaturizer(max_particles=128)."
        )


def _pair_formulas(jets: FlatJets, spec: InputSpec) -> dict:
    pairs = jets.constituents.schema.pairs
    assert pairs is not None
    if pairs.functions and pairs.functions not in jets.attachments:
        raise ValueError(
            "The jets have lost your pair functions, which only their attrs can hold. Apply "
            "PairwiseInteractionEncoder to them again."
        )
    built_in = NOISY_SELF_PAIRS if spec.noisy_self_pairs else {}
    own = jets.attachments.get(pairs.functions or "", {})
    return {name: own.get(name, built_in.get(name)) for name in pairs.names}


def _jet_features(jets: FlatJets, names: tuple[str, ...]) -> np.ndarray:
    values = np.stack([jets.jet_column(name) for name in names], axis=1).astype(np.float32)
    if len(bad := np.argwhere(~np.isfinite(values))):
        raise ValueError(
            f"The per-jet field {names[bad[0, 1]]!r} is NaN, infinite or None in jet {bad[0, 0]}. "
            "Fill in a value, for example with ak.nan_to_num or ak.fill_none."
        )
    return values


def _missing_step(needs: Needs, name: str, what: str, step: str, otherwise: str = "") -> ValueError:
    if name == "X_val":
        return ValueError(
            f"X_val has no {what}: it must pass through the same transformers as X. Use "
            "Pipeline(..., transform_input=['X_val']) with "
            "sklearn.set_config(enable_metadata_routing=True), or transform it yourself."
        )
    return ValueError(f"{needs.who} needs {what}. Add {step} before it in the pipeline{otherwise}.")
