"""What the pipeline gives in the form of a file's outputs, and the check that a file agrees."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from skjet._jets import FlatJets
from skjet._jets.flat import COLLECTION, ranges
from skjet._jets.schema import INPUT_POSITION
from skjet._jets.tree import TREE
from skjet.export import _probes
from skjet.export._feeds import slot_mask
from skjet.export._outputs import collections_of, position_name, rows_in_network_order
from skjet.export._plan import Plan

_TOLERANCE = 1e-3  # of one plus the size of a jet's results, in units of the network's raw output
# Rounding can swap two equally distant neighbours, or move a particle into the next pixel.
_ODD_SHARE, _ODD_TOLERANCE = 1 / 8, 0.1
Arrays = dict[str, np.ndarray]
Prepare = Callable[[FlatJets], FlatJets] | None


class Case(NamedTuple):
    jets: FlatJets
    #: For each collection, the slots that its particles take.
    masks: Arrays
    outputs: Arrays


def cases(
    plan: Plan, gaps: bool = False, prepare: Prepare = None
) -> Iterator[tuple[str, list[Case]]]:
    """Batches of the probes, by what is special about them, with the pipeline's results."""
    inputs = plan.inputs
    given = [COLLECTION if inputs.tree and key == TREE else key for key in inputs.collections]
    limits = {name: plan.max_particles(name) for name in given}
    batches = _probes.shapes(plan.jets, limits)
    if plan.inputs.axis_use == "optional":
        for name, lost in (("energy", ("jet_energy",)), ("momentum", ("jet_energy", "jet_phi"))):
            per_jet = {field: x for field, x in plan.jets.per_jet.items() if field not in lost}
            few = replace(plan.jets, per_jet=per_jet).take(np.arange(8))
            batches[f"no stored {name}"] = [few]
    mask_of = _probes.with_gaps if gaps else slot_mask
    for name, some in batches.items():
        accepted = []
        for jets in map(inputs.with_tree, map(prepare, some) if prepare else some):
            masks = {key: mask_of(jets.collections[key]) for key in inputs.collections}
            # Changed jets may lie where a feature is not defined, or be too large for the network.
            with suppress(*[ValueError] * (name != _probes.AS_GIVEN)):
                accepted.append(Case(jets, masks, expected(plan, jets, masks)))
        if accepted:
            yield name, accepted


def expected(plan: Plan, jets: FlatJets, masks: Arrays) -> Arrays:
    transformed, shift = plan.transform(jets)
    outputs = plan.raw_outputs(transformed)
    outputs[0] = outputs[0] - torch.from_numpy(np.asarray(shift))
    results, positions = {}, {}
    for name in collections_of(plan.heads):
        kept, mask = transformed.collections[name], masks[name]
        position = ranges(np.zeros_like(kept.counts), kept.counts)
        first = jets.collections[name].offsets[:-1].repeat(kept.counts)
        slots = np.flatnonzero(mask)[first + kept.fields.get(INPUT_POSITION, position)]
        positions[name] = np.full(mask.shape, -1)
        positions[name].flat[slots] = position
    for head, output in zip(plan.heads, outputs, strict=True):
        for name, values in head.decode(output).items():
            results[name] = values.numpy()
            if head.collection:
                position = positions[head.collection]
                results[name] = np.full(
                    (len(jets), *position.shape[1:] * head.particle_axes, *values.shape[1:]), np.nan
                )
                rows = rows_in_network_order(position, head.task.on_pairs)
                results[name][rows] = values.numpy()
                results[name][(rows[0], *rows[:0:-1])] = values.numpy()
    return results | {position_name(name): x for name, x in positions.items()}


def check(
    plan: Plan, run: Callable[[Case], Arrays], gaps: bool = False, prepare: Prepare = None
) -> None:
    """``run`` gives an export's outputs by name. ``prepare`` changes each batch of jets first."""
    units = _units(plan)
    for name, some in cases(plan, gaps, prepare):
        found = [run(case) for case in some]
        for output in found[0]:
            pairs = zip(found, some, strict=True)
            errors = [
                _errors(x[output], case.outputs[output], units.get(output, ())) for x, case in pairs
            ]
            error = np.concatenate(errors)
            if _are_too_large(error):
                raise RuntimeError(
                    f"With {name}, the export's {output!r} differs from the pipeline by "
                    f"{error.max():.2g}, so no file was written. A feature function must treat "
                    "each particle on its own, in torch, and neither it nor a module may branch on "
                    "values."
                )


def differs(plan: Plan, jets: FlatJets, others: FlatJets) -> bool:
    """Whether the pipeline's results for whole jets do, by more than the check allows."""
    masks, units = {key: slot_mask(x) for key, x in jets.collections.items()}, _units(plan)
    a, b = (expected(plan, some, masks) for some in (jets, others))
    names = [name for head in plan.heads if not head.collection for name in head.output_names]
    return any(_are_too_large(_errors(a[name], b[name], units[name])) for name in names)


def _are_too_large(errors: np.ndarray) -> bool:
    return not (np.mean(errors > _TOLERANCE) <= _ODD_SHARE and errors.max() <= _ODD_TOLERANCE)


def _units(plan: Plan) -> dict[str, tuple]:
    """Each output's centre and spread, for raw outputs of a size of one."""
    units = {}
    for head in plan.heads:
        raw = np.random.default_rng(0).normal(size=(256, *head.shape))
        for name, x in head.decode(torch.from_numpy(raw)).items():
            centre, spread = x.mean(0).numpy(), x.std(0).numpy()
            units[name] = centre, spread + 1e-3 * np.abs(centre) + 1e-30  # float32 must resolve it
    return units


def _errors(found: np.ndarray, wanted: np.ndarray, unit: tuple) -> np.ndarray:
    """The largest in each jet; infinite if NaN is in other places."""
    if found.shape != wanted.shape:
        return np.full(len(wanted), np.inf)
    if wanted.dtype.kind == "i":  # a swap of two nearly equal particles is as odd as any other
        return _ODD_TOLERANCE * (found != wanted).any(axis=1)
    (centre, spread), axes, known = unit, tuple(range(1, wanted.ndim)), ~np.isnan(wanted)
    error = np.where(known, np.abs(found - wanted) / spread, 0)
    error[known != np.isfinite(found)] = np.inf
    size = np.where(known, np.abs(wanted - centre) / spread, 0)
    return error.max(axes, initial=0) / (1 + size.max(axes, initial=0))
