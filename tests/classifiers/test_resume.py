import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, EarlyStopping, LRScheduler

from skjet._training.optimizers import OPTIMIZERS
from skjet._utils.fingerprint import fingerprint
from skjet.datasets import load_top_sample
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.helpers import tiny_tagger, weights_of

EPOCHS_RUN = []


class Witness(Callback):
    """Counts epochs, and on the environment's orders ends the fit in the middle of the third."""

    def on_batch_end(self, net, **kwargs):
        if net.steps_done == 7 and os.environ.get("DIE") == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if net.steps_done == 7 and os.environ.get("DIE") == "interrupt":
            raise KeyboardInterrupt

    def on_epoch_end(self, net, **kwargs):
        EPOCHS_RUN.append(len(net.history))


def fit(name, folder, **params):
    X, y = load_top_sample(return_X_y=True)
    EPOCHS_RUN.clear()
    params = {"max_epochs": 5, "checkpoint_dir": folder, "callbacks": [Witness()]} | params
    return make_tagger(name, **params).fit(X[:96], y[:96])[-1]


def interrupt(monkeypatch, *args, **params):
    with monkeypatch.context() as patch:
        patch.setenv("DIE", "interrupt")
        with pytest.raises(KeyboardInterrupt):
            fit(*args, **params)


def assert_resumes_exactly(monkeypatch, name, folder, **params):
    params |= {"max_epochs": 4, "validation_fraction": None}  # so that the last epoch is kept
    interrupt(monkeypatch, name, folder, **params)
    resumed = fit(name, folder, **params)
    assert EPOCHS_RUN == [3, 4]
    np.testing.assert_array_equal(weights_of(resumed), weights_of(fit(name, None, **params)))


@pytest.mark.parametrize("name", TAGGERS)
def test_every_tagger_resumes_to_the_weights_of_an_unbroken_fit(name, tmp_path, monkeypatch):
    assert_resumes_exactly(monkeypatch, name, tmp_path, batch_size=32)


@pytest.mark.parametrize("name", ["resnext", "pfn"])  # with channels last, and Muon's matrices
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_resumes(optimizer, name, tmp_path, monkeypatch):
    assert_resumes_exactly(monkeypatch, name, tmp_path, optimizer=optimizer)


def test_a_killed_fit_goes_on_to_the_same_weights(tmp_path):
    name = "part"
    code = (
        f"import torch; torch.set_num_threads({torch.get_num_threads()});"
        f"from tests.classifiers.test_resume import fit; fit({name!r}, {str(tmp_path)!r})"
    )
    root, env = Path(__file__).parents[2], os.environ | {"DIE": "kill"}
    killed = subprocess.run([sys.executable, "-c", code], cwd=root, env=env)
    assert killed.returncode == -signal.SIGKILL
    resumed = fit(name, tmp_path)
    assert EPOCHS_RUN == [3, 4, 5]
    unbroken = fit(name, None)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.history_[:, "valid_loss"] == unbroken.history_[:, "valid_loss"]


def test_callbacks_resume_with_their_state(tmp_path, monkeypatch):
    scheduler = LRScheduler("ExponentialLR", gamma=0.5)
    callbacks = [Witness(), scheduler, EarlyStopping(patience=3, threshold=0.9)]
    params = {"callbacks": callbacks, "schedule": "constant"}
    interrupt(monkeypatch, "particlenet", tmp_path, **params)
    resumed = fit("particlenet", tmp_path, **params)
    assert EPOCHS_RUN == [3, 4]
    np.testing.assert_array_equal(
        weights_of(resumed), weights_of(fit("particlenet", None, **params))
    )
    np.testing.assert_array_equal(
        weights_of(resumed), weights_of(fit("particlenet", tmp_path, **params))
    )
    assert EPOCHS_RUN == []


def test_an_unseeded_fit_resumes_but_is_never_replayed(tmp_path, monkeypatch):
    interrupt(monkeypatch, "particlenet", tmp_path, random_state=None)
    fit("particlenet", tmp_path, random_state=None)
    assert EPOCHS_RUN == [3, 4, 5]
    fit("particlenet", tmp_path, random_state=None)
    assert EPOCHS_RUN == [1, 2, 3, 4, 5]


class Constant:
    def __init__(self, value):
        self.value = value

    def factor(self, progress):
        return self.value


def test_other_data_or_parameters_get_their_own_checkpoint(X, y, tmp_path):
    def run(X=X, y=y, weight=None, features="kin", **params):
        tagger = tiny_tagger(checkpoint_dir=tmp_path, **params).set_params(
            features__features=features
        )
        tagger.fit(X, y, net__sample_weight=weight)
        return len(list(tmp_path.iterdir()))

    counts = [
        run(),
        run(X=X[::-1]),
        run(y=1 - y),
        run(weight=1.0 + y),
        run(features=[lambda p: p.pt]),
        run(features=[lambda p: p.E]),
        run(lr=0.1),
        run(random_state=1),
        run(schedule=lambda progress: 1.0),
        run(schedule=lambda progress: 0.5),
        run(schedule=Constant(1.0).factor),
        run(schedule=Constant(0.5).factor),
        run(pretrained=tiny_tagger(random_state=2).fit(X, y)),
        run(pretrained=tiny_tagger(random_state=3).fit(X, y)),
    ]
    assert counts == list(range(1, 15))
    assert run(verbose=0) == 14


def test_a_failed_write_is_an_error(tmp_path, monkeypatch):
    def full_disk(_):
        if EPOCHS_RUN:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="Could not write: No space.*checkpoint"):
        fit("particlenet", tmp_path)
    assert [path.suffix for path in tmp_path.iterdir()] == [".checkpoint"]


def test_a_damaged_checkpoint_is_an_error(tmp_path):
    fit("particlenet", tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match="Delete it"):
        fit("particlenet", tmp_path)


def test_a_functions_helpers_and_settings_are_part_of_the_fingerprint(monkeypatch):
    def schedule(progress):
        return helper(progress)

    digests = [fingerprint(schedule)]
    monkeypatch.setitem(SETTINGS, "factor", 2.0)
    digests.append(fingerprint(schedule))
    monkeypatch.setitem(globals(), "helper", lambda progress: progress)
    assert len({*digests, fingerprint(schedule)}) == 3


SETTINGS = {"factor": 1.0}


def helper(progress):
    return SETTINGS["factor"]
