"""The choice of pair features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.flat import chunk_slices, offsets_from
from skjet._jets.schema import Pairs
from skjet._jets.stream import Jets
from skjet._utils.limits import MAX_VALUES
from skjet._utils.sklearn_private import StrOptions
from skjet.nn.packing import Packing
from skjet.physics import P4
from skjet.physics.features import MissingFieldError
from skjet.physics.pairs import PAIR_FEATURES, PAIR_SETS, PairFormula, pair_features
from skjet.preprocessing._base import JaggedTransformer, require_momenta
from skjet.preprocessing._named import name_features, own_functions

_CHUNK = 1 << 16  # pairs


@dataclass(repr=False, eq=False)
class PairwiseInteractionEncoder(JaggedTransformer):
    """Choose the pair features that :class:`ParTClassifier` adds to its attention.

    ``transform`` only records the choice with the jets. The network forms the values a batch at a
    time, so memory stays proportional to the number of particles.

    Parameters
    ----------
    features : str, list or dict, default="pp"
        ``"pp"`` is ``ln_kt, ln_z, ln_delta, ln_m2``. ``"ee"``, in angles and energies, is
        ``ln_m2, cos_angle, sin_angle, ln_kt_ee, ln_z_ee, ln_jade``. Or a list of such names,
        functions and ``(name, function)`` pairs. A function ``f(a, b)`` gets both particles'
        variables as torch tensors. Each pair is evaluated once, with the harder particle as ``a``,
        and every particle is also paired with itself.

    Examples
    --------
    >>> from skjet import PairwiseInteractionEncoder
    >>> encoder = PairwiseInteractionEncoder(["ln_z", ("pt_sum", lambda a, b: a.pt + b.pt)])
    >>> jet = {"pt": [[3.0, 1.0]], "eta": [[0, 0]], "phi": [[0, 0]]}
    >>> encoder.pair_values(jet)[["i", "j", "pt_sum"]].tolist()[0][1]
    {'i': 1, 'j': 0, 'pt_sum': 4.0}
    """

    features: str | Sequence[Any] | Mapping[str, PairFormula] = "pp"

    _parameter_constraints: ClassVar[dict] = {
        "features": [StrOptions({*PAIR_SETS, *PAIR_FEATURES}), list, tuple, dict, callable]
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the pair features."""
        return np.array(list(self._formulas()), dtype=object)

    def pair_values(self, X: Any) -> ak.Array:
        """The values themselves: ``jets * var * {i, j, <features>}`` for the particles i ≥ j.

        Particles are taken in the order of ``X``, with j as ``a``. After the featurizer, that is
        what the network sees. This takes 4 bytes a value, and refuses more than 8 GiB.
        """
        self._validate_params()
        jets, formulas = flatten_jets(X), self._formulas()
        if {"i", "j"} & set(formulas):
            raise ValueError("The names 'i' and 'j' are taken by the indices. Rename the feature.")
        counts = jets.counts
        offsets = offsets_from(counts * (counts + 1) // 2)
        if offsets[-1] * (len(formulas) + 1) > MAX_VALUES:
            raise ValueError(
                f"These jets have {offsets[-1]} pairs, more than 8 GiB of values. Ask for a slice "
                "of them at a time; training does not need the values."
            )
        values = np.empty((len(formulas), offsets[-1]), np.float32)
        indices = np.empty((2, offsets[-1]), np.int16)
        for rows in chunk_slices(offsets, _CHUNK):
            packing = Packing.from_counts(torch.from_numpy(counts[rows]))
            pairs = slice(offsets[rows.start], offsets[rows.stop])
            fields = _Fields(jets, slice(jets.offsets[rows.start], jets.offsets[rows.stop]))
            values[:, pairs] = _evaluate(formulas, fields, *packing.pairs).numpy().T
            indices[:, pairs] = [packing.positions[side].numpy() for side in packing.pairs[::-1]]
        columns = dict(zip(("i", "j", *formulas), (*indices, *values), strict=True))
        return ak.unflatten(ak.zip(columns), np.diff(offsets))

    def _formulas(self) -> dict[str, Any]:
        features = [self.features] if callable(self.features) else self.features
        formulas = name_features(features, PAIR_SETS)
        if unknown := [
            n for n, f in formulas.items() if not callable(f) and (f or n not in PAIR_FEATURES)
        ]:
            raise ValueError(f"Unknown pair features {unknown}. Choose from {list(PAIR_FEATURES)}.")
        return formulas

    def _fit(self, jets: Jets) -> None:
        self._formulas()

    def _transform(self, jets: FlatJets) -> FlatJets:
        require_momenta(jets, "PairwiseInteractionEncoder")
        formulas = self._formulas()
        own = {name: formula for name, formula in formulas.items() if formula}
        # Pairing a few particles with themselves shows which fields the user's functions read,
        # and whether they survive Δ = 0.
        fields = _Fields(jets, slice(0, 16))
        rows = torch.arange(min(16, int(jets.offsets[-1])))
        if own and not (finite := _evaluate(own, fields, rows, rows).isfinite().all(0)).all():
            raise ValueError(
                f"The pair feature {list(own)[int(finite.int().argmin())]!r} is NaN or infinite "
                "for a particle paired with itself. Guard its formula, for example with clamp."
            )
        digest = own_functions(formulas)
        pairs = Pairs(tuple(formulas), tuple(sorted(fields.used | set(P4))), digest)
        jets = replace(jets, attachments=jets.attachments | ({digest: own} if digest else {}))
        return jets.with_constituents(schema=replace(jets.constituents.schema, pairs=pairs))


class _Fields(Mapping[str, Tensor]):
    """Some particles' fields as tensors, remembering which were read."""

    def __init__(self, jets: FlatJets, rows: slice) -> None:
        self.particles, self.rows = jets.particles, rows
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> Tensor:
        values = self.particles[name][self.rows]
        self.used.add(name)
        return torch.tensor(values)

    def __iter__(self) -> Iterator[str]:
        return iter(self.particles)

    def __len__(self) -> int:
        return len(self.particles)


def _evaluate(formulas: dict[str, Any], fields: _Fields, first: Tensor, second: Tensor) -> Tensor:
    try:
        return pair_features(formulas, fields, first, second)
    except MissingFieldError as error:
        raise ValueError(
            f"A pair feature needs {str(error)!r}, but the particles have {list(fields)}. Add the "
            "field. Pair features cannot use the jet axis."
        ) from None
