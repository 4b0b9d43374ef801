"""Per-particle input features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.fields import canonical_name
from skjet._jets.schema import Feature
from skjet._jets.stream import Jets, on_chunks
from skjet.physics.features import (
    CATEGORICAL,
    CLIP,
    FEATURE_SETS,
    POSITION,
    PUBLISHED_SCALING,
    VARIABLES,
    MissingFieldError,
    Particles,
    Scaling,
)
from skjet.preprocessing._base import AxisTransformer
from skjet.preprocessing._named import name_features, own_functions
from skjet.preprocessing._selection import Selection, add_fields, select

Formula = Callable[[Particles], Tensor]


@dataclass(repr=False, eq=False)
class JetConstituentFeaturizer(AxisTransformer):
    """Keep each jet's hardest particles and compute their input features.

    The output is the canonical array with particles by falling pT and two more fields on each:
    ``features`` and ``points``, the unscaled (Δη, Δφ). The per-jet field ``untruncated_p4``
    keeps the sum of all the particles for later steps.

    Parameters
    ----------
    features : str, list or dict, default="kin"
        ``"kin"`` (7 features), ``"kinpid"`` (13), ``"kinpid_full"`` (13) or ``"full"`` (17). Or
        a list of set names, variable names, field names, functions and ``(name, function)``
        pairs. A function gets the particles' variables as flat torch tensors and returns one
        value for each particle, computed from that particle alone: ``lambda p: p.pt / p.E``.
    max_particles : int or None, default=128
    scaling : {"published", "learned"} or None, default="published"
        The papers' fixed shifts and scales, which leave your own features as they are; or each
        continuous feature's mean and standard deviation in ``fit``, clipped to ±5.
    jet_axis : {"auto", "constituents"}, default="auto"
        ``"auto"`` uses a stored jet momentum (such as ``jet_pt, jet_eta, jet_phi``) where there
        is one. Otherwise the axis is the sum of all constituents, before truncation. Once fitted,
        it keeps to the kind that ``fit`` saw.

    Attributes
    ----------
    mean_, std_ : ndarray of shape (n_features,)
        Only with ``scaling="learned"``.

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
    scaling: str | None = "published"
    jet_axis: str = "auto"

    _parameter_constraints: ClassVar[dict] = {
        "features": [StrOptions(set(FEATURE_SETS)), list, tuple, dict, np.ndarray],
        "max_particles": [Interval(Integral, 1, None, closed="left"), None],
        "scaling": [StrOptions({"published", "learned"}), None],
        "jet_axis": [StrOptions({"auto", "constituents"})],
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names along the last axis of ``constituents.features``."""
        return np.array(list(self._formulas()), dtype=object)

    def _formulas(self) -> dict[str, Formula | None]:
        return name_features(self.features, FEATURE_SETS)

    def _scalings(self) -> list[Scaling]:
        formulas = self._formulas()
        if self.scaling != "learned":
            table = PUBLISHED_SCALING if self.scaling else {}
            return [Scaling() if f else table.get(n, Scaling()) for n, f in formulas.items()]
        return [
            Scaling() if name in CATEGORICAL else Scaling(float(mean), float(1 / std), -CLIP, CLIP)
            for name, mean, std in zip(formulas, self.mean_, self.std_, strict=True)
        ]

    def _description(self) -> list[list[Any]]:
        """What a classifier compares to know that it gets the features it was trained on."""
        return [[n, *s] for n, s in zip(self._formulas(), self._scalings(), strict=True)]

    def _fit(self, jets: Jets) -> None:
        super()._fit(jets)
        if self.scaling != "learned":
            return
        moments = [row for rows in on_chunks(jets, self._moments) for row in rows]
        if not moments:
            raise ValueError("scaling='learned' needs at least one particle to learn from.")
        sizes, means, variances = map(np.array, zip(*moments, strict=True))
        self.mean_ = np.average(means, axis=0, weights=sizes)
        std = np.sqrt(np.average(variances + (means - self.mean_) ** 2, axis=0, weights=sizes))
        self.std_ = np.where(std > 1e-7 * np.abs(self.mean_), std, 1.0)

    def _moments(self, jets: FlatJets) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """The size, means and variances of each chunk of particles."""
        moments = []
        for selection in select(jets, self.max_particles, self._axis_columns()):
            if size := selection.jets.offsets[-1]:
                columns = self._columns(selection.variables(), selection)
                variance, mean = torch.var_mean(torch.stack(columns).double(), dim=1, correction=0)
                moments.append((size, mean.numpy(), variance.numpy()))
        return moments

    def _transform(self, jets: FlatJets) -> FlatJets:
        jets = add_fields(
            jets, self.max_particles, self._axis_columns(), lambda s: self._fields(s.variables(), s)
        )
        schema = replace(
            jets.constituents.schema,
            features=tuple(Feature(*feature) for feature in self._description()),
            functions=own_functions(self._formulas()),
        )
        return jets.with_constituents(schema=schema)

    def _fields(self, variables: Particles, selection: Selection | None = None) -> dict[str, Any]:
        """An export has no ``selection``, and so no jets to check."""
        columns = zip(self._scalings(), self._columns(variables, selection), strict=True)
        return {
            "features": [scaling(column) for scaling, column in columns],
            "points": [variables[name] for name in POSITION],
        }

    def _columns(self, variables: Particles, selection: Selection | None) -> list[Tensor]:
        columns = []
        for name, formula in self._formulas().items():
            try:
                if formula:
                    columns.append(torch.as_tensor(formula(variables), dtype=torch.float32))
                else:
                    columns.append(
                        variables[name if name in variables else canonical_name(name)].float()
                    )
            except MissingFieldError as error:
                assert selection  # an export has run on jets first
                raise ValueError(_missing_message(name, str(error), selection.jets)) from None
            if selection and formula:
                _check_own(name, columns[-1], selection)
            elif selection:
                self._check_unambiguous(name, selection.jets)
        return columns

    def _check_unambiguous(self, name: str, jets: FlatJets) -> None:
        listed = not isinstance(self.features, str) and name in list(self.features)
        if listed and name in jets.particles and name in VARIABLES and name not in CATEGORICAL:
            raise ValueError(
                f"The feature {name!r} is ambiguous: it is both a built-in variable and a field of "
                "the particles. Rename the field."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return self.scaling != "learned" or hasattr(self, "mean_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.scaling == "learned"
        return tags


def _check_own(name: str, values: Tensor, selection: Selection) -> None:
    if values.shape != (expected := selection.jets.particles["px"].shape):
        raise ValueError(
            f"The feature {name!r} must return one value for each particle, shape {expected}, but "
            f"returned shape {tuple(values.shape)}."
        )
    cure = "Guard its formula, for example with clamp."
    selection.require_finite(values.numpy(), f"The feature {name!r}", cure)


def _missing_message(feature: str, field: str, jets: FlatJets) -> str:
    have = f"The particles have {list(jets.particles)} and the jets {list(jets.per_jet)}."
    if feature == field and field not in ("d0err", "dzerr"):
        return f"Unknown feature {feature!r}. {have} The built-in variables are {list(VARIABLES)}."
    either = f"{feature!r} or " if feature in CATEGORICAL[:6] else ""
    return (
        f"The feature {feature!r} needs the field {either}{field!r}. {have} Add the field, or "
        "choose features that do without it, such as features='kin'."
    )
