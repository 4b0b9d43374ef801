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
from skjet.preprocessing._configured import check_variables
from skjet.preprocessing._named import name_features, own_functions
from skjet.preprocessing._scaling import (
    METHODS,
    choose_scalings,
    robust_scaling,
    standard_scaling,
    weaver_scaling,
)
from skjet.preprocessing._selection import Rule, Selection, add_fields, select
from skjet.preprocessing._variables import evaluate, look_up

Formula = Callable[[Particles], Tensor] | str
_ROBUST_SAMPLE = 1 << 14  # jets
_QUANTILES = {"robust": robust_scaling, "weaver": weaver_scaling}
_LARGEST = 1e32  # that CMSSW takes for finite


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
    scaling : {"auto", "published", "learned", "robust", "weaver"}, None or dict, default="auto"
        ``"published"`` is the papers' fixed shifts and scales, and leaves other features as they
        are. ``"learned"`` takes the mean and standard deviation in ``fit``, and ``"robust"`` the
        median and the wider side of the 16–84% interval; both clip to ±5 and leave flags alone.
        ``"weaver"`` is robust as weaver-core has it: before truncation, and for flags too.
        ``"auto"`` is published for the features of the named sets, and robust for all others.
        A dict gives one of these, or ``(centre, scale)`` or ``(centre, scale, low, high)``, for
        each feature that it names. Its key ``"*"`` stands for the others.
    jet_axis : {"auto", "constituents"} or None, default="auto"
        ``"auto"`` uses a stored jet momentum (such as ``jet_pt, jet_eta, jet_phi``) where there
        is one. Otherwise the axis is the sum of all constituents, before truncation. Once fitted,
        it keeps to the kind that ``fit`` saw. None is for features that need no axis.
    collection : str, default="constituents"
        Use one featurizer for each collection. A network takes all that have been featurized.
    order : str or None, default="auto"
        A field, variable or expression, by which the particles fall. ``"auto"`` is pT where the
        collection has it. Otherwise, and with None, the particles stay in their order.
    points : list of str, optional
        Features, fields or expressions by which ParticleNet finds neighbours, instead of (Δη, Δφ).
    vectors : list of four str, optional
        The same, for what the network takes as ``px, py, pz, E``. They are not checked to be
        physical. Points and vectors that are not features are scaled only where a dict says so.
    non_finite : "zero", dict or None, default=None
        By default, NaN and infinite values are errors. With ``"zero"``, infinities are clipped and
        NaN becomes 0 after scaling, as in weaver-core. A dict gives, by name, the value that
        replaces both before scaling, as in CMSSW.
    configuration : dict, optional
        Set by :class:`WeaverConfig`, to say how the fields come from a file's columns.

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
    jet_axis: str | None = "auto"
    _: KW_ONLY
    collection: str = COLLECTION
    order: str | None = "auto"
    points: Sequence[str] | None = None
    vectors: Sequence[str] | None = None
    non_finite: str | Mapping[str, float] | None = None
    configuration: Mapping[str, Any] | None = None

    _parameter_constraints: ClassVar[dict] = {
        "features": [StrOptions(set(FEATURE_SETS)), list, tuple, dict, np.ndarray],
        "max_particles": [Interval(Integral, 1, None, closed="left"), None],
        "scaling": [StrOptions(set(METHODS)), dict, None],
        "jet_axis": [StrOptions({"auto", "constituents"}), None],
        "collection": [str],
        "order": [str, None],
        "points": [list, tuple, None],
        "vectors": [list, tuple, None],
        "non_finite": [StrOptions({"zero"}), dict, None],
        "configuration": [dict, None],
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
            scalings[name] = Scaling(*(self.robust_[name] if choice in _QUANTILES else choice))
        return scalings

    def _formulas(self) -> dict[str, Formula | None]:
        return name_features(self.features, FEATURE_SETS)

    def _geometry(self) -> dict[str, list[str]]:
        """The points and vectors, where they are given."""
        given = {"points": self.points, "vectors": self.vectors}
        found = {key: list(names) for key, names in given.items() if names is not None}
        for key, names in found.items():
            is_whole = len(names) == len(P4) if key == "vectors" else names
            if not is_whole or not all(isinstance(name, str) for name in names):
                count = "four" if key == "vectors" else "some"
                raise ValueError(f"{key} must be {count} names or expressions; got {names!r}.")
        return found

    def _all_formulas(self) -> dict[str, Formula | None]:
        """The features, and then the points and vectors that are not among them."""
        formulas = self._formulas()
        names = [name for names in self._geometry().values() for name in names]
        return formulas | {name: None for name in names if name not in formulas}

    def _choices(self) -> dict[str, Any]:
        is_own = {name: formula is not None for name, formula in self._all_formulas().items()}
        return choose_scalings(self.scaling, is_own, is_own.keys() - self._formulas().keys())

    def _names(self) -> list[str]:
        """The variables and fields that its parameters mention."""
        formulas = [f if isinstance(f, str) else name for name, f in self._all_formulas().items()]
        names = []
        for text in [*formulas, *filter(None, [self.order])]:
            names.append(text)
            with suppress(ValueError):  # a field or a function may have any name
                names += Expression(text).names
        return names

    def _variables(self) -> dict[str, str]:
        """The field that holds each of a configuration's variables."""
        return dict(self.configuration["variables"]) if self.configuration else {}

    def _description(self) -> tuple[Feature, ...]:
        """What a network compares to know that it gets the features it was trained on."""
        scalings = self.scaling_
        return tuple(Feature(name, *scalings[name]) for name in self._formulas())

    def _expressions(self) -> tuple[tuple[str, str], ...]:
        formulas = self._formulas().items()
        texts = [(name, Expression(f).text) for name, f in formulas if isinstance(f, str)]
        for key, names in self._geometry().items():
            scalings = self.scaling_
            texts.append((f"({key})", str([(name, *scalings[name]) for name in names])))
        return tuple(texts)

    def _rule(self) -> Rule:
        key = None if self.order == "auto" else partial(_sort_key, self.order)
        has_axis = self.jet_axis is not None
        columns, correction = self._axis_columns(), self._axis_correction()
        return Rule(self.collection, self.max_particles, columns, key, has_axis, correction)

    def _fit(self, jets: Jets) -> None:
        super()._fit(jets)
        choices, rule = self._choices(), self._rule()
        if "learned" in choices.values():
            moments = _some(on_chunks(jets, partial(self._on_raw_features, _moments, rule)))
            sizes, means, variances = map(np.array, zip(*moments, strict=True))
            self.mean_ = np.average(means, axis=0, weights=sizes)
            std = np.sqrt(np.average(variances + (means - self.mean_) ** 2, axis=0, weights=sizes))
            self.std_ = np.where(std > 1e-7 * np.abs(self.mean_), std, 1.0)
        found: dict[str, Scaling] = {}
        for method in [method for method in _QUANTILES if method in choices.values()]:
            seen = rule if method == "robust" else replace(rule, max_particles=None)
            read = partial(self._on_raw_features, Tensor.numpy, seen)
            values = np.concatenate(_some(on_stretches(jets, _ROBUST_SAMPLE, read)), axis=1)
            columns = zip(choices.items(), values, strict=True)
            found |= {n: _QUANTILES[method](x) for (n, how), x in columns if how == method}
        if found:
            self.robust_ = found

    def _on_raw_features(
        self, function: Callable[[Tensor], Any], rule: Rule, jets: FlatJets
    ) -> list[Any]:
        """The function of ``(features, particles)``, for each chunk that has particles."""
        found = []
        for selection in select(self._opened(jets), rule):
            if selection.particles.offsets[-1]:
                columns = torch.stack(
                    list(self._columns(selection.variables(), selection).values())
                )
                found.append(function(columns.nan_to_num_() if self.non_finite else columns))
        return found

    def _opened(self, jets: FlatJets) -> FlatJets:
        if self.configuration:
            check_variables(jets, self.collection, self.configuration)
        return open_collection(jets, self.collection, keep_places=True)

    def _transform(self, jets: FlatJets) -> FlatJets:
        jets = add_fields(
            self._opened(jets),
            self._rule(),
            lambda selection: self._fields(selection.variables(), selection),
            self._axis_is_from_fit(),
            in_threads=not any(map(callable, self._formulas().values())),  # a user's may keep state
        )
        particles = jets.collections[self.collection]
        schema = replace(
            particles.schema,
            features=self._description(),
            functions=own_functions(self._formulas()),
            expressions=self._expressions(),
            given_vectors=particles.schema.given_vectors or self.vectors is not None,
        )
        return jets.with_collection(self.collection, replace(particles, schema=schema))

    def _fields(self, variables: Particles, selection: Selection | None = None) -> dict[str, Any]:
        """An export has no ``selection``, and so no jets to check."""
        scalings, geometry = self.scaling_, self._geometry()
        columns = {n: scalings[n](x) for n, x in self._columns(variables, selection).items()}
        if self.non_finite:
            columns = {name: self._finite(name, x, selection) for name, x in columns.items()}
        fields: dict[str, Any] = {"features": [columns[name] for name in self._formulas()]}
        if "points" in geometry:
            fields["points"] = [columns[name] for name in geometry["points"]]
        else:
            with suppress(MissingFieldError):  # only some networks need them, and those say so
                fields["points"] = [variables[name] for name in POSITION]
        vectors = [columns[name] for name in geometry.get("vectors", ())]
        return fields | dict(zip(P4, vectors, strict=False))

    def _finite(self, name: str, scaled: Tensor, selection: Selection | None) -> Tensor:
        if selection and scaled.sum().isfinite():
            return scaled
        if self.non_finite == "zero":
            scaled = scaled.where(scaled == scaled, 0.0)
        if selection:
            _check_values(name, scaled, selection)
        return scaled

    def _columns(self, variables: Particles, selection: Selection | None) -> dict[str, Tensor]:
        # An expression may deal with NaN itself.
        unchecked = selection.variables(checked=False) if selection else variables
        variables = unchecked if self.non_finite else variables
        listed = [] if isinstance(self.features, str) else list(self.features)
        listed += [name for names in self._geometry().values() for name in names]
        replacements = self.non_finite if isinstance(self.non_finite, Mapping) else {}
        columns = {}
        for name, formula in self._all_formulas().items():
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
            column = column.float()
            if name in replacements:
                column = column.where(column.abs() <= _LARGEST, float(replacements[name]))
            columns[name] = column
            is_safe = formula is None and name in VARIABLES and variables._has_momenta
            if selection and not is_safe and (callable(formula) or not self.non_finite):
                _check_values(name, column, selection, bool(self.non_finite))
        return columns

    def __sklearn_is_fitted__(self) -> bool:
        choices = self._choices()
        robust = {name for name, choice in choices.items() if choice in _QUANTILES}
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


def _check_values(
    name: str, values: Tensor, selection: Selection, only_shape: bool = False
) -> None:
    if values.shape != (expected := (selection.particles.offsets[-1],)):
        raise ValueError(
            f"The feature {name!r} must return one value for each particle, shape "
            f"({expected[0]},), but returned shape {tuple(values.shape)}."
        )
    cure = "Guard its formula, for example with clip or nan_to_num."
    if not only_shape:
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
