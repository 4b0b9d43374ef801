"""The JetClass weights of Qu, Li and Qian (github.com/jet-universe/particle_transformer, MIT)."""

import os

from skjet._utils.download import cache_folder, download
from skjet._weaver.network import Network, convert_network, read_checkpoint
from skjet._weaver.settings import Settings
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder

#: In the order of the published networks' outputs.
JETCLASS_CLASSES = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
_URL = "https://raw.githubusercontent.com/jet-universe/particle_transformer/2925bdb/models/"
# Where no checksum is known, the commit in the URL fixes the contents.
_SHA256 = {
    "ParticleNet_kin": "73aff244c657db0f7b62abe9ad13ec007c17cf10057ff1ad54c320f3bd4a4f26",
    "ParticleNet_kinpid": None,
    "ParticleNet_full": "375b81543769f4a0bd2de9818c5885a04c735b5462a64dcadc2a088edaf3d1d2",
    "ParT_kin": None,
    "ParT_kinpid": None,
    "ParT_full": None,
}
PUBLISHED = tuple(_SHA256)


def published_transformers(
    name: str,
) -> tuple[JetConstituentFeaturizer, PairwiseInteractionEncoder]:
    """The inputs that a published network was trained on. Only ParT takes the pairs."""
    return JetConstituentFeaturizer(name.split("_")[1], 128), PairwiseInteractionEncoder("pp")


def published_network(name: str, data_home: str | os.PathLike | None = None) -> Network:
    """The name of its classifier's class and its fitted state, downloaded if need be."""
    if name not in PUBLISHED:
        raise ValueError(f"No published model is called {name!r}. Choose from {PUBLISHED}.")
    url = f"{os.environ.get('SKJET_MODELS_URL', _URL).rstrip('/')}/{name}.pt"
    path = download(url, _SHA256[name], cache_folder(data_home))
    try:
        return convert_network(
            read_checkpoint(path),
            *published_transformers(name),
            JETCLASS_CLASSES,
            Settings(k=16, use_pre_activation_pair=False),
        )
    except ValueError as error:
        raise ValueError(f"{path} is not {name}. Delete it to download it again.") from error
