"""Whether a reading of a table gives jets at all, judged by most of its first few."""

import numpy as np

from skjet._jets.axis import summed_axis
from skjet._jets.checks import MAX_JET_PT, offsets_from_axis, usable_axis
from skjet._jets.fields import has_momentum
from skjet._jets.flat import COLLECTION, FlatJets
from skjet._jets.layouts.layout import Layout, Reader
from skjet._jets.layouts.table import Table
from skjet._jets.validation import validate, without_bad_jets

# |ΣpT| / Σ|pT|. It is 0.73 for two prongs at the very edges of the widest jets, and about 0.2
# for an event.
_MIN_COLLIMATION = 0.7
_MIN_ROWS = 3
_MAX_SHIFT = 0.6  # ΔR
# Of the sum to the jet's pT. Tracks alone, or the hardest few, can fall far short of it.
_MAX_RATIO, _MAX_LINKED_RATIO = 30, 3


def check_reading(table: Table, layout: Layout) -> None:
    """Who passes an array as X says that it holds jets. A file is checked."""
    main = layout.collections[COLLECTION]
    if (table.in_memory and not layout.doubt and not layout.linked) or not has_momentum(
        main.fields
    ):
        return
    raw = layout.read(Reader.probe(table, main.anchor), {COLLECTION: ()})
    jets, _ = without_bad_jets(raw, lambda some: validate(some, layout.sources))
    jets = jets.take(np.flatnonzero(jets.counts))
    if not len(jets) or jets.constituents.schema.truncated:
        return
    summed = summed_axis(jets)
    summed_pt = np.hypot(summed[:, 0], summed[:, 1])
    pt = np.hypot(jets.particles["px"], jets.particles["py"])
    spread = summed_pt < _MIN_COLLIMATION * np.add.reduceat(pt, jets.offsets[:-1])
    several = jets.counts > 1
    if layout.doubt and (spread | ~several).mean() >= 0.5:
        raise ValueError(layout.doubt)
    if not layout.linked and several.sum() >= _MIN_ROWS and spread[several].mean() > 0.5:
        raise ValueError(
            f"The particles of {main.anchor!r} point in all directions, as those of an event do, "
            "and not as those of one jet. Write a row for each jet, or a list of particles for "
            "each jet of an event; and check that the angles are the right columns, in radians."
        )
    _check_axis(jets, summed, layout)
    if np.median(summed_pt) > MAX_JET_PT:
        raise ValueError(
            f"Its jets have a pT of about {np.median(summed_pt):.0f}, which no collider reaches in "
            "GeV. If the momenta are in MeV, pass momentum_unit='MeV'."
        )


def _check_axis(jets: FlatJets, summed: np.ndarray, layout: Layout) -> None:
    axis, rows = without_bad_jets(jets, usable_axis)
    if not len(rows) or not axis.shape[1]:
        return
    shift, ratio = offsets_from_axis(axis, summed[rows])
    limit = _MAX_LINKED_RATIO if layout.linked else _MAX_RATIO
    if ((shift < _MAX_SHIFT) & (ratio < limit) & (ratio > 1 / limit)).mean() < 0.5:
        cure = (
            "The indices that link them are wrong, as when a skim has dropped objects."
            if layout.linked
            else "Check that both have the same unit and order, and that the particles' angles are "
            "absolute. To do without the jets' momenta, pass fields={'jet_pt': None}."
        )
        raise ValueError(
            f"The particles of {layout.anchor!r} do not make up their jets: they lie ΔR = "
            f"{np.median(shift):.2g} from the axis, and have {np.median(ratio):.3g} times its pT. "
            + cure
        )
