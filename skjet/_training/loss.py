"""The training loss."""

from torch import Tensor, nn
from torch.nn import functional as F

# Misclassifying a jet of negative weight lowers the loss without bound. Past a probability of
# e⁻¹⁰ there is nothing left for it to cancel, so the reward stops there.
_MAX_REWARDED_LOSS = 10.0


class WeightedCrossEntropy(nn.Module):
    """The mean of weight × cross-entropy, for weights of either sign."""

    def forward(self, logits: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        loss = F.cross_entropy(logits, y, reduction="none")
        return (weight * loss.where(weight >= 0, loss.clamp(max=_MAX_REWARDED_LOSS))).mean()
