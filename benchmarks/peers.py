"""The peers' networks and their padded inputs. Tests use them as oracles too."""

import io
import logging

import awkward as ak
import numpy as np
import torch
from lgatr import LGATrSlim
from weaver.nn.model.ParticleNet import ParticleNet
from weaver.nn.model.ParticleNeXt import ParticleNeXt
from weaver.nn.model.ParticleTransformer import ParticleTransformer

from skjet import JetConstituentFeaturizer

logging.getLogger("weaver").setLevel(logging.WARNING)

PARTICLENET = {
    "conv_params": [(16, (64,) * 3), (16, (128,) * 3), (16, (256,) * 3)],
    "fc_params": [(256, 0.1)],
    "use_fusion": False,
}
PARTICLENET_LITE = {
    "conv_params": [(7, (32,) * 3), (7, (64,) * 3)],
    "fc_params": [(128, 0.1)],
    "use_fusion": False,
}
# The network of the ParT paper; weaver-core's default drops the last pair activation.
PART = {"use_pre_activation_pair": False}


def weaver_particlenet(n_features=7, n_classes=2, **options):
    return ParticleNet(n_features, n_classes, **PARTICLENET | options)


def weaver_particlenext(n_features=7, n_classes=2, **options):
    return ParticleNeXt(n_features, num_classes=n_classes, **options)


def weaver_part(n_features=7, n_classes=2, **options):
    return ParticleTransformer(n_features, n_classes, **PART | options)


def padded_arguments(network, featurized, length=128):
    """The arguments of ``network`` for featurized jets, each ``(jets, channels, length)``."""
    particles = featurized.constituents
    mask = np.arange(length) < ak.to_numpy(ak.num(particles))[:, None]
    flat = ak.flatten(particles)

    def pad(values):
        padded = np.zeros((*mask.shape, values.shape[1]), np.float32)
        padded[mask] = values
        return torch.from_numpy(padded).transpose(1, 2).contiguous()

    features = pad(ak.to_numpy(flat.features))
    if isinstance(network, ParticleNet):
        first = [pad(ak.to_numpy(flat.points)), features]
    else:
        p4 = np.stack([ak.to_numpy(flat[name]) for name in ("px", "py", "pz", "E")], axis=1)
        first = [features, pad(p4)]
    if isinstance(network, ParticleNeXt):
        first.insert(0, pad(ak.to_numpy(flat.points)))
    return [*first, torch.from_numpy(mask[:, None].astype(np.float32))]


def featurized_arguments(network, X):
    arguments = padded_arguments(network, ak.to_packed(JetConstituentFeaturizer().transform(X)))
    if isinstance(network, ParticleNet):
        arguments[2][..., :17] = 1  # trimmed below k + 1 slots, its topk would fail
    return arguments


def onnx_session(network, X, threads):
    """weaver-core's own export, and the inputs of each jet without padding."""
    from skjet.export._runtime import open_session

    inputs, names = featurized_arguments(network, X), ["a", "b", "mask"]
    axes, file = {name: {0: "jets", 2: "particles"} for name in names}, io.BytesIO()
    example = tuple(x[:2] for x in inputs)
    torch.onnx.export(network, example, file, input_names=names, dynamic_axes=axes, dynamo=False)
    jets = [
        {
            name: x[i : i + 1, :, :n].contiguous().numpy()
            for name, x in zip(names, inputs, strict=True)
        }
        for i, n in enumerate(inputs[2].sum((1, 2)).int().tolist())
    ]
    return open_session(file.getvalue(), threads), jets


def lgatr_slim(n_scalars=9, n_classes=2, vectors=16, scalars=64, depth=6, heads=4):
    return LGATrSlim(depth, 1, 0, vectors, n_scalars, n_classes, scalars, heads)


class PaddedLGATrSlim(torch.nn.Module):
    """The lgatr package's network as a tagger with the same four tokens, trimmed to each batch."""

    def __init__(self, compile_model=False):
        super().__init__()
        self.multiple = 32 if compile_model else 1  # as weaver-core has it, for few compilations
        self.network = lgatr_slim()
        tokens = [[0.0, 0, 0, 0], [1, 0, 0, 1], [1, 0, 0, -1], [1, 0, 0, 0]]
        self.register_buffer("tokens", torch.tensor(tokens))

    @torch.compiler.disable
    def trimmed(self, features, p4, mask):
        length = -(-int(mask.sum(-1).max()) // self.multiple) * self.multiple
        features, p4, mask = (x[..., :length].mT for x in (features, p4, mask))
        vectors = torch.cat([self.tokens.expand(len(p4), -1, -1), p4[..., [3, 0, 1, 2]] / 20], 1)
        scalars = torch.nn.functional.pad(torch.cat([mask, features], -1), (1, 0, 4, 0))
        scalars[:, 0, 0] = 1
        present = torch.nn.functional.pad(mask.mT > 0, (4, 0), value=True)
        return vectors[:, :, None], scalars, present[:, None]

    def forward(self, features, p4, mask):
        vectors, scalars, present = self.trimmed(features, p4, mask)
        return self.network(vectors, scalars, attn_mask=present)[1][:, 0]
