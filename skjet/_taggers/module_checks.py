"""Whether a user's network gives each jet a result of its own, and would do so after loading."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skjet._training.data import Examples
from skjet.nn.backbone import Backbone
from skjet.nn.padded_module import PaddedModule, joined_features
from skjet.nn.tagger import Tagger

_TOLERANCE = 1e-3  # of the encodings' typical size
_TINY = 0.02  # a gain or a layer that training has yet to open


def check_module(module: Tagger, rebuilt: Backbone, few: Examples, name: str) -> None:
    """``rebuilt`` is the same backbone, built again from other random numbers."""
    module = _shaken(module)
    backbone = module.backbone

    def encode(rows: np.ndarray, network: Backbone = backbone) -> Tensor:
        batch = module.backbone_batch(few.inputs.take(rows, torch.device("cpu")))
        if not isinstance(jet := getattr(network(batch), "jet", None), Tensor):
            raise TypeError(f"{name} must return a skjet.nn.Encoding.")
        if jet.shape != (len(rows), network.width):
            raise ValueError(
                f"{name} must encode {len(rows)} jets to its width of {network.width}, but "
                f"gave the shape {tuple(jet.shape)}."
            )
        return jet

    def one_by_one() -> Tensor:
        return torch.cat([encode(row) for row in few.rows[:, None]])

    def require_same(first: Tensor, second: Tensor, cause: str, cure: str) -> None:
        # A mean over the jets, since rounding can swap two neighbours in one of them.
        if not (first - second).abs().mean() <= _TOLERANCE * first.abs().mean():
            raise ValueError(f"The output of {name} for a jet depends on {cause}. {cure}")

    if not (together := encode(few.rows)).isfinite().all():
        raise ValueError(f"The output of {name} is NaN or infinite before any training.")
    cure = "Use dropout only in training."
    require_same(together, encode(few.rows), "chance or on earlier calls", cure)
    alone = one_by_one()
    if isinstance(backbone, PaddedModule):
        backbone.spare_slots = 32
        cure = "Apply the mask in every sum, mean, maximum and attention over particles."
        require_same(alone, one_by_one(), "the padding", cure)
        backbone.spare_slots = 0
        # Among varied particles, a padded slot hardly ever wins a maximum.
        batch = module.backbone_batch(few.inputs.take(few.rows, torch.device("cpu")))
        alike = joined_features(batch)[: len(few), None].repeat(1, 32, 1)
        mask = (torch.arange(64) < 32).repeat(len(alike), 1)
        if len(alike) and (bare := backbone.module(alike, mask[:, :32])).isfinite().all():
            padded = backbone.module(F.pad(alike, (0, 0, 0, 32)), mask)
            require_same(bare, padded, "the padding", cure)
    cure = "Mix particles only within their jet, and keep running statistics in batch norms."
    require_same(together, alone, "the other jets in its batch", cure)
    rebuilt.load_state_dict(backbone.state_dict())
    cause = "random numbers that are not in its state_dict, which a saved model would lose"
    cure = "Keep each such tensor with self.register_buffer(name, tensor)."
    require_same(together, encode(few.rows, rebuilt.eval()), cause, cure)


def _shaken(module: Tagger) -> Tagger:
    """What starts at or near zero would hide what it is going to let through."""
    module = copy.deepcopy(module).eval()
    means = [x for name, x in module.named_buffers() if name.endswith("running_mean")]
    for tensor in (*module.parameters(), *means):
        if tensor.is_floating_point() and (tensor.abs() < _TINY).all():
            tensor.normal_(std=min(0.1, tensor[0].numel() ** -0.5) if tensor.ndim > 1 else 0.1)
    return module
