"""Augmenting the batches of a fit, on their way to the step.

It happens before the step and not within it, so a recorded step needs to know nothing of it. The
random numbers come from the host, and are the same on every device.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from torch import Tensor

from skjet._jets import FlatJets
from skjet._training.data import Batch, Window
from skjet._training.jet_inputs import ASIDE, JetInputs
from skjet._training.shapes import RecurringShapes
from skjet.augment import Augmentation, ParticleDropout, Positions
from skjet.augment._kinds import kept_rows
from skjet.augment._motion import CARRIED, Motion

# They end the seeds, to keep these numbers apart from those of the order of the jets.
_OF_COUNTS, _OF_BATCH = 1, 2


@dataclass(frozen=True)
class Augmenter:
    augmentations: Sequence[Augmentation]
    motion: Motion | None

    def equip(self, inputs: JetInputs, jets: FlatJets) -> JetInputs:
        """Add what moving the particles takes to the inputs that were extracted from these jets."""
        if self.motion:
            inputs.per_jet[ASIDE + CARRIED] = self.motion.axis_of(jets)
            for key, motion in self.motion.collections.items():
                inputs.collections[key].fields[ASIDE + CARRIED + key] = motion.carried(jets, key)
        return inputs

    def batches(
        self,
        window: Window,
        load: Callable[..., tuple[Batch, Tensor]],
        shapes: RecurringShapes | None,
        seed: list[int],
        progress: np.ndarray,
    ) -> Iterator[tuple[Batch, Tensor]]:
        """``progress`` is the share of the fit that is done after each of the window's batches."""
        whole = window.examples.inputs.counts()
        for part, dropouts in self._stretches(window, progress):
            # Drawn before the batches are formed, so that those can still recur in shape.
            counts, rng = dict(whole), np.random.default_rng([*seed, part.first_batch, _OF_COUNTS])
            for dropout in dropouts:
                counts[dropout.collection] = dropout._thinned(counts[dropout.collection], rng)
            batches = part.batches(shapes, rng, counts if dropouts else None)
            for i, rows in enumerate(batches, part.first_batch):
                rng = np.random.default_rng([*seed, i, _OF_BATCH])
                kept = {
                    key: (counts[key][rows], kept_rows(whole[key][rows], counts[key][rows], rng))
                    for key in sorted({dropout.collection for dropout in dropouts})
                }
                batch, y = load(rows, kept)
                self._change(batch, self._active(progress[i - window.first_batch]), rng)
                yield batch, y

    def _active(self, progress: float) -> list[Augmentation]:
        return [x for x in self.augmentations if progress <= x.until]

    def _stretches(
        self, window: Window, progress: np.ndarray
    ) -> Iterator[tuple[Window, list[ParticleDropout]]]:
        """The window in parts, over each of which the same dropouts act."""

        def dropouts(i: int) -> list[ParticleDropout]:
            return [x for x in self._active(progress[i]) if isinstance(x, ParticleDropout)]

        start = 0
        for active, group in groupby(range(len(window.sizes)), dropouts):
            sizes = window.sizes[places := list(group)]
            order = window.order[start : (start := start + sizes.sum())]
            first = window.first_batch + places[0]
            yield replace(window, order=order, sizes=sizes, first_batch=first), active

    def _change(self, batch: Batch, active: list[Augmentation], rng: np.random.Generator) -> None:
        def move(positions: Positions) -> None:
            for augmentation in active:
                augmentation.move(positions, rng)

        names = [name for name in batch.aside if name.startswith(CARRIED)]
        carried = {name.removeprefix(CARRIED): batch.aside.pop(name) for name in names}
        if self.motion and any(self.motion.is_needed_by(x) for x in active):
            self.motion.apply(batch.inputs, carried, move)
        for augmentation in active:
            augmentation.edit(batch.inputs, rng)
