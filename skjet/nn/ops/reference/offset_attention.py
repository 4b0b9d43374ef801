"""The attention of the Point Cloud Transformer."""

from torch import Tensor

from skjet.nn.ops.reference.attention import MASKED
from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision

_LEAST_TOTAL = 1e-9


@operation
def twice_normalized_attention(q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor:
    """Particle j gets Σᵢ aᵢⱼ vᵢ / (10⁻⁹ + Σᵢ aᵢⱼ), with aᵢⱼ the softmax over j of qᵢ·kⱼ in its jet.

    All are ``(particles, channels)``, and the result is as wide as ``v``.
    """
    results = []
    groups = zip(packing.pad(q), packing.pad(k), packing.pad(v), packing.masks, strict=True)
    for queries, keys, values, mask in groups:
        logits = full_precision(queries @ keys.mT).where(mask[:, None], MASKED)
        weights = logits.softmax(2).where(mask[:, :, None], 0)
        results.append(weights.mT @ values / (_LEAST_TOTAL + weights.sum(1)[..., None]))
    return packing.unpad(results)
