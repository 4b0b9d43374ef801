"""Batches as a recorded step may see them.

A recording keeps whatever the host knew at the time. So all that the host knows of a sealed batch
is in its shape, and code that asks for more fails instead of getting a stale answer.
"""

import copy
from collections.abc import Collection, Hashable
from dataclasses import replace

from torch import Tensor

from skjet._training.data import Batch
from skjet.nn.batch import JetBatch
from skjet.nn.packing import Packing

Labelled = tuple[Batch, Tensor]


def sealed(labelled: Labelled, paired: Collection[str]) -> Labelled:
    """On the same tensors, with nothing cached. Only ``paired`` collections count their pairs."""
    batch, y = labelled
    whole, jets = batch.inputs.packing, copy.copy(batch.inputs)
    jets.packing, jets.collections = _sealed(whole, True), {}
    for name, part in batch.inputs.collections.items():
        own = jets.packing if part.packing is whole else _sealed(part.packing, name in paired)
        jets.collections[name] = replace(part, packing=own, tensors=dict(part.tensors))
    if jets.joined is not None:
        jets.joined = replace(jets.joined, packing=jets.packing)
    return replace(batch, inputs=jets), y


def _sealed(packing: Packing, with_pairs: bool) -> Packing:
    n_pairs = packing.n_pairs if with_pairs else None
    unreadable = packing.counts.new_empty(packing.n_jets, device="meta")
    return replace(packing, host_counts=unreadable, n_pairs=n_pairs, cache={})  # type: ignore[arg-type]


def copy_of(labelled: Labelled) -> Labelled:
    formulas = labelled[0].inputs.pair_formulas
    return copy.deepcopy(labelled, {id(formulas): formulas})


def contents(labelled: Labelled, paired: Collection[str]) -> tuple[Hashable, list[Tensor]]:
    """A batch's shape, and all its tensors."""
    batch, y = labelled
    jets: JetBatch = batch.inputs
    tensors = [y, batch.weight, *batch.aside.values(), *jets.per_jet.values()]
    packings = []
    for part in jets.collections.values():
        tensors += part.tensors.values()
        packings.append(part.packing)
    if jets.joined is not None:
        tensors += [jets.joined.order, *jets.joined.places]
        packings.append(jets.packing)
    for packing in packings:
        fields = vars(packing).items()
        tensors += [x for name, x in fields if isinstance(x, Tensor) and name != "host_counts"]
    pairs = [jets.packing.n_pairs, *[jets.collections[name].packing.n_pairs for name in paired]]
    groups = [tuple(packing.shapes) for packing in packings]
    return (*pairs, *groups, *[x.shape for x in tensors]), tensors
