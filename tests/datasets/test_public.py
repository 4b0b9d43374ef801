"""The fetchers, against small files of the true layouts on localhost."""

import numpy as np
import pytest

from skjet.datasets import fetch_jetclass, fetch_quark_gluon, fetch_top_tagging
from skjet.io import FileBackedJets
from skjet.pretrained import JETCLASS_CLASSES
from tests.io.writers import assert_same_momenta


def test_top_tagging(zenodo, X, y, capsys):
    jets, labels = fetch_top_tagging("val", return_X_y=True)
    assert "100%" in capsys.readouterr().err
    assert_same_momenta(jets, X[32:64])
    assert labels.tolist() == y[32:64].tolist()
    (zenodo / "2603256/files/val.h5").unlink()
    part = fetch_top_tagging("val", n_jets=10, in_memory=False)
    assert isinstance(part.data, FileBackedJets)
    assert len(part.target) == 10
    assert part.target_names[1] == "top"


@pytest.mark.parametrize("generator", ["pythia", "herwig"])
def test_quark_gluon_has_the_official_splits_and_fetches_only_what_it_needs(zenodo, X, generator):
    part = fetch_quark_gluon(generator=generator, n_jets=6)
    assert (len(part.data), len(part.filenames)) == (6, 2)
    for split, rows in {"train": slice(64), "val": slice(64, 72), "test": slice(72, 80)}.items():
        jets = fetch_quark_gluon(split, generator=generator).data
        assert_same_momenta(jets, X[rows], ("px", "py", "pz"))


def test_a_part_of_jetclass_is_balanced(zenodo):
    part = fetch_jetclass(n_jets=50)
    assert isinstance(part.data, FileBackedJets)
    assert np.unique(part.target, return_counts=True)[1].tolist() == [5] * 10
    assert (len(part.filenames), set(part.target_names)) == (20, set(JETCLASS_CLASSES))
    assert len(fetch_jetclass("test", in_memory=True).data.constituents) == 40


def test_a_corrupt_download_is_refused_and_not_kept(zenodo, tmp_path):
    path = zenodo / "2603256/files/test.h5"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="test.h5 is not md5"):
        fetch_top_tagging("test")
    assert not list((tmp_path / "cache/top_tagging").glob("test.h5*"))


def test_bad_arguments(zenodo):
    with pytest.raises(ValueError, match="'train', 'val', 'test'"):
        fetch_jetclass("validation")
    with pytest.raises(ValueError, match="only 32 jets"):
        fetch_top_tagging(n_jets=33)
