"""The code of "Coming from weaver-core" runs, and gives weaver-core's scores."""

import awkward as ak
import numpy as np
import pytest
import torch
import uproot

from tests.configuration.files import SMALL, weaver_batch, weaver_config, write_config, write_small
from tests.helpers import randomize
from tests.test_docs import BLOCK, ROOT


def test_the_one_line_switch(tmp_path, monkeypatch):
    networks = pytest.importorskip("weaver.nn.model.ParticleNet")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    sizes = {"conv_params": [(16, (8, 8))], "fc_params": [(8, 0)]}
    peer = randomize(networks.ParticleNet(2, 2, **sizes, trim=False)).eval()
    with torch.no_grad():
        [*peer.parameters()][-2] *= 20
    torch.save(peer.state_dict(), "net_best_epoch_state.pt")
    inputs = {name: group | {"length": 20} for name, group in SMALL["inputs"].items()}
    config = write_config(tmp_path, inputs=inputs, test_time_selection="jet_pt > 0")
    for folder in ("train", "test"):
        (tmp_path / folder).mkdir()
        path = write_small(tmp_path / folder)

    namespace = {}
    for _, code in BLOCK.findall((ROOT / "docs/weaver.md").read_text("utf-8")):
        exec(code, namespace)

    batch = weaver_batch(weaver_config(config), [path], training=False)
    with torch.no_grad():
        expected = peer(*(torch.tensor(batch[f"_{name}"]) for name in inputs)).softmax(1)[:, 1]
    with uproot.open(tmp_path / "scores/jets_scores.root") as file:
        written = ak.to_numpy(file["Scores"]["score_is_b"].array())
    assert expected.std() > 0.01
    np.testing.assert_allclose(written, expected, atol=1e-4)
    assert np.abs(namespace["tagger"].predict_proba(namespace["X_test"])[:, 0] - written).max() > 0
    assert 0.3 < namespace["accuracy"] < 0.7  # the labels are random
