"""The Lund tree of each jet."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from skjet._jets import FlatJets
from skjet._jets.flat import Collection, ranges
from skjet._jets.schema import Feature, Schema
from skjet._jets.tree import TREE
from skjet._utils.sklearn_private import Interval
from skjet.physics import P4
from skjet.preprocessing._base import JaggedTransformer, require_momenta
from skjet.preprocessing._selection import Rule, select

COORDINATES = ("ln_z", "ln_delta", "psi", "ln_m", "ln_kt")


@dataclass(repr=False, eq=False)
class LundTreeEncoder(JaggedTransformer):
    """Decluster each jet with Cambridge/Aachen, for :class:`LundNetClassifier`.

    The tree is FastJet's, for jets of up to 4,096 particles. The jets gain the collection
    ``lund``, with a node for each splitting into a harder subjet a and a softer b. A node is
    followed by its harder branch, and then by its softer one. Its fields are:

    - ``ln_z``, ``ln_delta``, ``psi``, ``ln_m`` and ``ln_kt``, with z = pT_b / (pT_a + pT_b),
      Δ in rapidity and azimuth, ψ = atan(Δy / Δφ), the mass m of a + b, and kT = pT_b Δ;
    - ``node`` and ``parent``: its place in the jet, and its parent's, or -1;
    - ``plane``: 0 in the primary Lund plane, 1 in the secondary ones, and so on;
    - ``features``: the coordinates that a network gets.

    Parameters
    ----------
    features : sequence of str, default=("ln_z", "ln_delta", "psi", "ln_m", "ln_kt")
        These five make LundNet-5, and ``("ln_z", "ln_delta", "ln_kt")`` makes LundNet-3.
    kt_min : float, default=0
        In GeV. A splitting of less kT is left out, with its softer branch.
    delta_min : float, default=0
        A splitting of less Δ is left out, with both its branches.

    Examples
    --------
    >>> from skjet import LundTreeEncoder
    >>> jet = {"pt": [[60.0, 30.0, 10.0]], "eta": [[0.0, 0.4, 0.5]], "phi": [[0.0, 0.0, 0.0]]}
    >>> LundTreeEncoder().transform(jet).lund[["parent", "plane"]].tolist()
    [[{'parent': -1, 'plane': 0}, {'parent': 0, 'plane': 1}]]
    """

    features: Sequence[str] = COORDINATES
    _: KW_ONLY
    kt_min: float = 0.0
    delta_min: float = 0.0

    _parameter_constraints: ClassVar[dict] = {
        "features": [list, tuple, np.ndarray],
        "kt_min": [Interval(Real, 0, None, closed="left")],
        "delta_min": [Interval(Real, 0, None, closed="left")],
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names along the last axis of the nodes' ``features``."""
        return np.array(self._settings()["features"], dtype=object)

    def _validate_params(self) -> None:
        super()._validate_params()
        names = self._settings()["features"]
        if not names or len(set(names) & set(COORDINATES)) != len(names):
            raise ValueError(f"features must be some of {COORDINATES}, each once; got {names}.")

    def _settings(self) -> dict[str, Any]:
        """The parameters as JSON holds them."""
        cuts = {"kt_min": float(self.kt_min), "delta_min": float(self.delta_min)}
        return {"features": [str(name) for name in self.features], **cuts}

    def _transform(self, jets: FlatJets) -> FlatJets:
        require_momenta(jets, "LundTreeEncoder")
        if (schema := jets.constituents.schema).truncated or schema.given_vectors:
            raise ValueError(
                "LundTreeEncoder needs all of a jet's particles with their own momenta, but a "
                "featurizer may have changed them. Put it first in the pipeline."
            )
        # Sorted first, so that ties do not depend on the order in which the particles came.
        momenta = FlatJets.of(jets.offsets, {name: jets.particles[name] for name in P4})
        trees = Collection.concatenate([self._trees(x.particles) for x in select(momenta, Rule())])
        per_jet = {name: column for name, column in jets.per_jet.items() if name != TREE}
        return replace(jets, per_jet=per_jet).with_collection(TREE, trees)

    def _trees(self, particles: Collection) -> Collection:
        # These load Numba.
        from skjet.physics.clustering import CAMBRIDGE_AACHEN, merge_history
        from skjet.physics.declustering import lund_tree

        cuts = self._settings()
        names = cuts.pop("features")
        p4 = np.stack([particles.fields[name] for name in P4], axis=1)
        tree = lund_tree(merge_history(p4, particles.offsets, CAMBRIDGE_AACHEN), **cuts)
        counts = np.diff(tree.offsets)
        node = ranges(np.zeros_like(counts), counts)
        links = {"node": node, "parent": tree.parent, "plane": tree.plane}
        fields = {name: x.astype(np.float32) for name, x in tree.coordinates.items()}
        fields |= {name: x.astype(np.int16) for name, x in links.items()}
        fields["features"] = np.stack([fields[name] for name in names], axis=1)
        schema = Schema(tuple(map(Feature, names)), expressions=(("(cuts)", str(cuts)),))
        return Collection(tree.offsets, fields, schema)
