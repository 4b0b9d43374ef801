"""What every network is to the rest of skjet: a function from a batch to an encoding."""

from typing import NamedTuple

from torch import Tensor, nn

from skjet.nn.batch import JetBatch


class Encoding(NamedTuple):
    """What a :class:`Backbone` makes of a batch, and what the tasks' heads read."""

    #: ``(jets, width)``.
    jet: Tensor
    #: ``(particles, particle_width)``: a row for each particle of ``batch.packing``, in its order.
    particles: Tensor | None = None
    #: ``(pairs, channels)``: a row for each of ``batch.packing.pairs``.
    pairs: Tensor | None = None


class Backbone(nn.Module):
    """Base class of networks on packed jets. A subclass sets ``width`` and defines ``forward``."""

    #: The number of channels of ``Encoding.jet``.
    width: int
    #: The number of channels of ``Encoding.particles``; None if the network has no such thing.
    particle_width: int | None = None
    #: What a batch must hold: ``"features"``; ``"points"``, the angles to the jet; ``"p4"``, for
    #: ``batch.p4()``; and ``"pairs"``, for a :class:`PairEmbedding`. Read by ModuleClassifier.
    inputs: tuple[str, ...] = ("features",)
    #: Whether anything reads ``Encoding.particles``. If not, a network may leave them out.
    keeps_particles: bool = False

    def forward(self, batch: JetBatch) -> Encoding:
        """Encode each jet of the batch."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch).")
