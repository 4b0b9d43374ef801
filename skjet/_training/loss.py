"""The training loss."""

from torch import Tensor, nn
from torch.nn import functional as F

# Misclassifying a jet of negative weight lowers the loss without bound. Past a probability of
# e⁻¹⁰ there is nothing left for it to cancel, so the reward stops there.
_MAX_REWARDED_LOSS = 10.0


class WeightedCrossEntropy(nn.Module):
    """The mean of weight × cross-entropy, for weights of either sign.

    Subclasses add terms on ``targets``, which a meta-estimator supplies for each jet.
    """

    #: Whether the loss compares the jets of a batch, which must then be a random sample.
    pairs_jets = False
    #: The least that ``batch_size="auto"`` comes to.
    min_auto_batch = 32

    def forward(
        self, logits: Tensor, y: Tensor, weight: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        return weighted_mean(F.cross_entropy(logits, y, reduction="none"), weight)


def weighted_mean(loss: Tensor, weight: Tensor) -> Tensor:
    return (weight * loss.where(weight >= 0, loss.clamp(max=_MAX_REWARDED_LOSS))).mean()
