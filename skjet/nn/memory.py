"""Refusing a training batch whose pairs cannot fit in memory, before any is formed."""

import psutil
import torch

from skjet._utils.torch_private import constant_when_traced
from skjet.nn.packing import Packing

#: In one jet, for a network that keeps values of every pair for the gradient.
MAX_TRAINING_PARTICLES = 2048
_BYTES_PER_VALUE = 4


def check_pairs_fit(packing: Packing, values_per_pair: int, network: str) -> None:
    """``values_per_pair`` is the least that the network keeps for each of ``packing.pairs``."""
    if not torch.is_grad_enabled():
        return
    cure = "keep fewer particles with JetConstituentFeaturizer(max_particles=...)"
    if max(slots for _, slots in packing.shapes) > MAX_TRAINING_PARTICLES:
        raise ValueError(
            f"A jet has {int(packing.host_counts.max())} particles, but {network} trains on at "
            f"most {MAX_TRAINING_PARTICLES} in a jet, as memory grows with their square: {cure}."
        )
    device = packing.counts.device
    needed, memory = packing.n_pairs * values_per_pair * _BYTES_PER_VALUE, _memory_of(device)
    if needed > memory:
        raise ValueError(
            f"To train on a batch of {packing.n_jets} jets with {packing.n_pairs:,} pairs of "
            f"particles, {network} needs at least {needed / 2**30:.1f} GiB, but {device} has "
            f"{memory / 2**30:.1f} GiB. Lower batch_size, or {cure}."
        )


@constant_when_traced
def _memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total
