"""Sophon, and the JetClass weights (github.com/jet-universe/particle_transformer, MIT)."""

import os

from skjet._fitted.network import FittedNetwork
from skjet._jets.scale import PtRange
from skjet._utils.download import cache_folder, download
from skjet._weaver.network import convert_network, read_checkpoint
from skjet._weaver.outputs import Outputs
from skjet._weaver.settings import Settings
from skjet._weaver.sophon import SOPHON_CLASSES, sophon_featurizer
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder

#: In the order of the published networks' outputs.
JETCLASS_CLASSES = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
_COMMIT = "2925bdb249e8ef78560cc2b9b651eda3615da8c7"
_URL = f"https://raw.githubusercontent.com/jet-universe/particle_transformer/{_COMMIT}/models/"
_SOPHON_URL = "https://huggingface.co/jet-universe/sophon/resolve/main/models/JetClassII_Sophon/"
_CHECKSUMS = {
    "ParticleNet_kin": "sha256:73aff244c657db0f7b62abe9ad13ec007c17cf10057ff1ad54c320f3bd4a4f26",
    "ParticleNet_kinpid": "sha256:f56876afb26a7f0782407fc4fde2502ac23656b47a970ad912e58502a0b8839b",
    "ParticleNet_full": "sha256:375b81543769f4a0bd2de9818c5885a04c735b5462a64dcadc2a088edaf3d1d2",
    "ParT_kin": "git:70a82e78a7dc54601d4b19c089969fd917e397b9",
    "ParT_kinpid": "git:f4bf560aed152f0b2acd37f60be1323ea84039f8",
    "ParT_full": "git:cf510276bb5616caf87adace4e05eafab4b6c762",
    # As another project that downloads this file pins it; its authors' repository states none.
    "Sophon": "sha256:cc7c33b522e796b5bbf0aa9bb5b01361c964f4ef3acebdd9682d7519c095b824",
}
PUBLISHED = tuple(_CHECKSUMS)
# The outputs, what the tensors do not tell, and the pT of the training jets.
_JETCLASS = (
    Outputs(JETCLASS_CLASSES),
    Settings(k=16, use_pre_activation_pair=False),
    PtRange(500.0, 1000.0),
)
_SOPHON = (
    Outputs(SOPHON_CLASSES),
    Settings(interleaved_heads=True, head_activation="relu", use_pre_activation_pair=True),
    PtRange(200.0, 2500.0),
)


def published_transformers(
    name: str,
) -> tuple[list[JetConstituentFeaturizer], PairwiseInteractionEncoder]:
    """The inputs that a published network was trained on. Only ParT takes the pairs."""
    features = name.partition("_")[2]
    featurizer = (
        sophon_featurizer() if name == "Sophon" else JetConstituentFeaturizer(features, 128)
    )
    return [featurizer], PairwiseInteractionEncoder("pp")


def published_network(name: str, data_home: str | os.PathLike | None = None) -> FittedNetwork:
    """Downloaded if need be."""
    if name not in PUBLISHED:
        raise ValueError(f"No published model is called {name!r}. Choose from {PUBLISHED}.")
    url = f"{_SOPHON_URL}model.pt" if name == "Sophon" else f"{_URL}{name}.pt"
    if mirror := os.environ.get("SKJET_MODELS_URL"):
        url = f"{mirror.rstrip('/')}/{name}.pt"
    path = download(url, _CHECKSUMS[name], cache_folder(data_home), name=f"{name}.pt")
    featurizers, encoder = published_transformers(name)
    facts = _SOPHON if name == "Sophon" else _JETCLASS
    return convert_network(read_checkpoint(path), featurizers, encoder, *facts)
