"""Per-particle input features."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags
from torch import Tensor

from skjet._expressions import Expression, is_expression
from skjet._jets import FlatJets
from skjet._jets.convert import open_collection
from skjet._jets.flat import COLLECTION
from skjet._jets.schema import Feature
from skjet._jets.stream import Jets, on_chunks
from skjet._jets.stretches import on_stretches
from skjet._utils.sklearn_private import Interval, StrOptions
from skjet.physics import P4
from skjet.physics.features import (
    CATEGORICAL,
    FEATURE_SETS,
    POSITION,
    VARIABLES,
    MissingFieldError,
    Particles,
    Scaling,
)
from skjet.preprocessing._base import AxisTransformer
from skjet.preprocessing._named import name_features, own_functions
from skjet.preprocessing._scaling import METHODS, choose_scalings, robust_scaling, standard_scaling
from skjet.preprocessing._selection import Rule, Selection, add_fields, select
from skjet.preprocessing._variables import evaluate, look_up

Formula = Callable[[Particles], Tensor] | str
_ROBUST_SAMPLE = 1 << 14  # jets


@dataclass(repr=False, eq=False)
class JetConstituentFeaturizer(AxisTransformer):
    """Keep the hardest particles of one collection, and compute their input features.

    The output is the canonical array with that collection in order and more fields on each of its
    particles: ``features``; ``points``, the unscaled (Δη, Δφ), where these are known; and
    ``input_position``, its place before sorting. The per-jet field ``untruncated_p4`` keeps the sum
    of all the constituents for later steps.

    Parameters
    ----------
    features : str, list or dict, default="kin"
        ``"kin"`` (7 features), ``"kinpid"`` (13), ``"kinpid_full"`` (13) or ``"full"`` (17). Or
        a list of set names, variable names, field names, expressions such as ``"d0 / d0err"``,
        functions, and ``(name, expression or function)`` pairs. A function gets the particles'
        variables as flat torch tensors and returns one value for each particle, computed from
        that particle alone: ``lambda p: p.pt / p.E``.
    max_particles : int or None, default=128
    scaling : {"auto", "published", "learned", "robust"}, None or dict, default="auto"
        ``"published"`` is the papers' fixed shifts and scales, and leaves other features as they
        are. ``"learned"`` takes the mean and standard deviation in ``fit``, and ``"robust"`` the
        median and the wider side of the 16–84% interval; both clip to ±5 and leave flags alone.
        ``"auto"`` is published for the features of the named sets, and robust for all others.
        A dict gives one of these, or ``(centre, scale)`` or ``(centre, scale, low, high)``, for
        each feature that it names. Its key ``"*"`` stands for the others.
    jet_axis : {"auto", "constituents"}, default="auto"
        ``"auto"`` uses a stored jet momentum (such as ``jet_pt, jet_eta, jet_phi``) where there
        is one. Otherwise the axis is the sum of all constituents, before truncation. Once fitted,
        it keeps to the kind that ``fit`` saw.
    collection : str, default="constituents"
        Use one featurizer for each collection. A network takes all that have been featurized.
    order : str or None, default="auto"
        A field, variable or expression, by which the particles fall. ``"auto"`` is pT where the
        collection has it. Otherwise, and with None, the particles stay in their order.

    Attributes
    ----------
    scaling_ : dict
        Each feature's ``(centre, scale, low, high)``. Pass it as ``scaling`` to use them again.
    mean_, std_ : ndarray of shape (n_features,)
        Only with ``"learned"`` scaling.

    Examples
    --------
    >>> from skjet import JetConstituentFeaturizer
    >>> from skjet.datasets import load_top_sample
    >>> featurizer = JetConstituentFeaturizer(["log_pt", ("sin_theta", lambda p: p.pt / p.E)])
    >>> print(featurizer.fit_transform(load_top_sample().data).constituents.features.type)
    6000 * var * 2 * float32
    """

    features: str | Sequence[Any] | Mapping[str, Formula] = "kin"
    max_particles: int | None = 128
    scaling: str | Mapping[str, Any] | None = "auto"
    jet_axis: str = "auto"
    _: KW_ONLY
    collection: str = COLLECTION
    order: str | None = "auto"

    _parameter_constraints: ClassVar[dict] = {
        "features": [StrOptions(set(FEATURE_SETS)), list, tuple, dict, np.ndarray],
        "max_particles": [Interval(Integral, 1, None, closed="left"), None],
        "scaling": [StrOptions(set(METHODS)), dict, None],
        "jet_axis": [StrOptions({"auto", "constituents"})],
        "collection": [str],
        "order": [str, None],
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names along the last axis of the collection's ``features``."""
        return np.array(list(self._formulas()), dtype=object)

    @property
    def scaling_(self) -> dict[str, Scaling]:
        scalings = {}
        for i, (name, choice) in enumerate(self._choices().items()):
            if choice == "learned":
                choice = standard_scaling(self.mean_[i], self.std_[i])
            scalings[name] = Scaling(*(self.robust_[name] if choice == "robust" else choice))
        return scalings

    def _formulas(self) -> dict[str, Formula | None]:
        return name_features(self.features, FEATURE_SETS)

    def _choices(self) -> dict[str, Any]:
        is_own = {name: formula is not None for name, formula in self._formulas().items()}
        return choose_scalings(self.scaling, is_own)

    def _description(self) -> tuple[Feature, ...]:
        """What a network compares to know that it gets the features it was trained on."""
        return tuple(Feature(name, *scaling) for name, scaling in self.scaling_.items())

    def _expressions(self) -> tuple[tuple[str, str], ...]:
        formulas = self._formulas().items()
        return tuple((name, Expression(f).text) for name, f in formulas if isinstance(f, str))

    def _rule(self) -> Rule:
        key = None if self.order == "auto" else partial(_sort_key, self.order)
        return Rule(self.collection, self.max_particles, self._axis_columns(), key)

    def _fit(self, jets: Jets) -> None:
        super()._fit(jets)
        choices = self._choices()
        if "learned" in choices.values():
            moments = _some(on_chunks(jets, partial(self._on_raw_features, _moments)))
            sizes, means, variances = map(np.array, zip(*moments, strict=True))
            self.mean_ = np.average(means, axis=0, weights=sizes)
            std = np.sqrt(np.average(variances + (means - self.mean_) ** 2, axis=0, weights=sizes))
            self.std_ = np.where(std > 1e-7 * np.abs(self.mean_), std, 1.0)
        if "robust" in choices.values():
            parts = on_stretches(jets, _ROBUST_SAMPLE, partial(self._on_raw_features, Tensor.numpy))
            columns = zip(choices.items(), np.concatenate(_some(parts), axis=1), strict=True)
            self.robust_ = {n: robust_scaling(x) for (n, how), x in columns if how == "robust"}

    def _on_raw_features(self, function: Callable[[Tensor], Any], jets: FlatJets) -> list[Any]:
        """The function of ``(features, particles)``, for each chunk that has particles."""
        return [
            function(torch.stack(self._columns(selection.variables(), selection)))
            for selection in select(open_collection(jets, self.collection), self._rule())
            if selection.particles.offsets[-1]
        ]

    def _transform(self, jets: FlatJets) -> FlatJets:
        jets = add_fields(
            open_collection(jets, self.collection),
            self._rule(),
            lambda selection: self._fields(selection.variables(), selection),
            self._axis_is_from_fit(),
        )
        particles = jets.collections[self.collection]
        schema = replace(
            particles.schema,
            features=self._description(),
            functions=own_functions(self._formulas()),
            expressions=self._expressions(),
        )
        return jets.with_collection(self.collection, replace(particles, schema=schema))

    def _fields(self, variables: Particles, selection: Selection | None = None) -> dict[str, Any]:
        """An export has no ``selection``, and so no jets to check."""
        columns = zip(self.scaling_.values(), self._columns(variables, selection), strict=True)
        fields = {"features": [scaling(column) for scaling, column in columns]}
        with suppress(MissingFieldError):  # only some networks need them, and those say so
            fields["points"] = [variables[name] for name in POSITION]
        return fields

    def _columns(self, variables: Particles, selection: Selection | None) -> list[Tensor]:
        # An expression may deal with NaN itself.
        unchecked = selection.variables(checked=False) if selection else variables
        listed = () if isinstance(self.features, str) else list(self.features)
        columns = []
        for name, formula in self._formulas().items():
            try:
                if callable(formula):
                    column = torch.as_tensor(formula(variables))
                elif formula or (is_expression(name) and name not in variables):
                    column = evaluate(formula or name, unchecked)
                elif name in listed:
                    column = look_up(variables, name)
                else:  # within a set, a name always means the built-in variable
                    column = variables[name]
            except MissingFieldError as error:
                assert selection  # an export has run on jets first
                raise ValueError(_missing_message(name, str(error), self, selection)) from None
            columns.append(column.float())
            is_safe = formula is None and name in VARIABLES and variables._has_momenta
            if selection and not is_safe:
                _check_values(name, columns[-1], selection)
        return columns

    def __sklearn_is_fitted__(self) -> bool:
        choices = self._choices()
        robust = {name for name, choice in choices.items() if choice == "robust"}
        learned = "learned" not in choices.values() or hasattr(self, "mean_")
        return learned and robust <= getattr(self, "robust_", {}).keys()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True  # whether these features do, __sklearn_is_fitted__ knows
        return tags


def _sort_key(order: str | None, variables: Particles) -> Tensor | None:
    if order is None:
        return None
    try:
        key = look_up(variables, order) if order in variables else evaluate(order, variables)
    except MissingFieldError as error:
        raise ValueError(f"order={order!r} needs the field {str(error)!r}.") from None
    return key.float()


def _moments(columns: Tensor) -> tuple[int, np.ndarray, np.ndarray]:
    variance, mean = torch.var_mean(columns.double(), dim=1, correction=0)
    return columns.shape[1], mean.numpy(), variance.numpy()


def _some(parts: list[list[Any]]) -> list[Any]:
    if not any(parts):
        raise ValueError("This scaling needs at least one particle to learn from.")
    return [item for part in parts for item in part]


def _check_values(name: str, values: Tensor, selection: Selection) -> None:
    if values.shape != (expected := (selection.particles.offsets[-1],)):
        raise ValueError(
            f"The feature {name!r} must return one value for each particle, shape "
            f"({expected[0]},), but returned shape {tuple(values.shape)}."
        )
    cure = "Guard its formula, for example with clip or nan_to_num."
    selection.require_finite(values.numpy(), f"The feature {name!r}", cure)


def _missing_message(
    feature: str, field: str, featurizer: JetConstituentFeaturizer, selection: Selection
) -> str:
    have = (
        f"The particles of {featurizer.collection!r} have {list(selection.particles.fields)} and "
        f"the jets {list(selection.jets.per_jet)}."
    )
    if field == "jet momentum" or (field in P4 and not selection.particles.has_momenta):
        what = "the jet's momentum" if field == "jet momentum" else "four-momenta"
        return f"The feature {feature!r} needs {what}. {have} List fields as features instead."
    if feature == field and field not in ("d0err", "dzerr"):
        return f"Unknown feature {feature!r}. {have} The built-in variables are {list(VARIABLES)}."
    either = f"{feature!r} or " if feature in CATEGORICAL[:6] else ""
    return (
        f"The feature {feature!r} needs the field {either}{field!r}. {have} Add the field, or "
        "choose features that do without it, such as features='kin'."
    )
