"""The reproduction script, end to end on small files of the true layouts."""

import pytest

import skjet
from examples import reproduce_papers

pytestmark = pytest.mark.filterwarnings("ignore:No background is left")
# Fine-tuning needs the published ParT; tests/pretrained covers it with a stand-in.
NAMES = [name for name in reproduce_papers.taggers("top") if name != "ParT-fine-tuned"]


@pytest.mark.parametrize(
    ("dataset", "tagger"),
    [
        *(("qg", name) for name in NAMES),
        ("top", "ParticleNet"),
        ("jetclass", "PFN"),
        ("jetclass", "P-CNN"),
    ],
)
def test_it_prints_our_figures_beside_the_published(zenodo, tmp_path, capsys, dataset, tagger):
    path, jets = tmp_path / "model", "20" if dataset == "jetclass" else "8"
    reproduce_papers.main([dataset, tagger, "--jets", jets, "--epochs", "1", "--save", str(path)])
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}
    X, y = reproduce_papers.FETCH[dataset]("test", return_X_y=True)
    assert float(rows["accuracy"][0]) == pytest.approx(skjet.load(path).score(X, y), abs=1e-4)
    assert skjet.load(path)[-1].recipe == "paper"
    published = reproduce_papers.PUBLISHED[dataset].get(tagger, [None])[0]
    assert rows["accuracy"][1] == (f"{published:.4f}" if published else "–")
    assert ("Tbl_rej99.5" if dataset == "jetclass" else "rej30") in rows
