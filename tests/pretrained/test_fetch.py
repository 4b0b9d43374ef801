import pooch
import pytest
import torch
from sklearn.pipeline import make_pipeline

import skjet
from benchmarks.peers import PARTICLENET_LITE, weaver_part, weaver_particlenet
from skjet._weaver import published
from skjet.pretrained import JETCLASS_CLASSES, PUBLISHED, fetch_pretrained
from tests.helpers import data_file, serving

CHECKSUMS = dict(published._CHECKSUMS)
ON_JETCLASS = [name for name in PUBLISHED if name != "Sophon"]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder served on localhost with small stand-ins for the six published files."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name in ON_JETCLASS:
        n = {"kin": 7, "kinpid": 13, "full": 17}[name.split("_")[1]]
        if name.startswith("ParT"):
            network = weaver_part(n, 10, embed_dims=(8,), num_layers=1)
        else:
            network = weaver_particlenet(n, 10, **PARTICLENET_LITE)
        torch.save(torch.nn.ModuleDict({"mod": network}).state_dict(), folder / f"{name}.pt")
        checksum = f"sha256:{pooch.file_hash(folder / f'{name}.pt')}"
        monkeypatch.setitem(published._CHECKSUMS, name, checksum)
    with serving(folder) as url:
        monkeypatch.setenv("SKJET_MODELS_URL", url)
        monkeypatch.setenv("SKJET_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder


@pytest.mark.parametrize("name", ON_JETCLASS)
def test_a_model_is_downloaded_once_with_its_features_and_classes(served, name):
    fetch_pretrained(name)
    (served / f"{name}.pt").unlink()
    tagger = fetch_pretrained(name)
    assert tagger["features"].features == name.split("_")[1]
    assert tagger.classes_.tolist() == sorted(JETCLASS_CLASSES)
    assert ("pairs" in tagger.named_steps) == name.startswith("ParT")


def test_fine_tuning_by_name(served, X, y):
    net = skjet.ParTClassifier(
        8, 1, embedding=(), pretrained="ParT_kin", max_epochs=1, freeze_backbone=True
    )
    make_pipeline(skjet.JetConstituentFeaturizer(), skjet.PairwiseInteractionEncoder(), net).fit(
        X, y
    )
    published = torch.load(served / "ParT_kin.pt", weights_only=True)["mod.cls_token"]
    assert torch.equal(net.module_.backbone.class_token.cpu(), published.flatten())


@pytest.mark.parametrize("name", ON_JETCLASS)
def test_only_the_published_file_is_accepted(served, tmp_path, monkeypatch, name):
    monkeypatch.setitem(published._CHECKSUMS, name, CHECKSUMS[name])
    with pytest.raises(ValueError, match=f"checksum of .*{name}.pt"):
        fetch_pretrained(name)
    assert not list((tmp_path / "cache").glob(f"{name}*"))


@pytest.mark.parametrize("name", ["ParticleNet_kin", "ParticleNet_full"])
def test_the_real_files_pass_their_checksums(tmp_path, monkeypatch, name):
    with serving(data_file(f"public/{name}.pt").parent) as url:
        monkeypatch.setenv("SKJET_MODELS_URL", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert fetch_pretrained(name, data_home=tmp_path)[-1].channels == (64, 128, 256)


def test_a_failed_download_says_where_to_put_the_file(served):
    (served / "ParT_full.pt").unlink()
    with pytest.raises(OSError, match="put it in .*cache"):
        fetch_pretrained("ParT_full")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="ParT_kinpid"):
        fetch_pretrained("ParT")
