"""What a default fit on a GPU leaves to the host, once its step is replayed from a CUDA graph.

It is a real fit on the CPU in which the network does nothing. So it counts drawing and trading the
jets, packing, gathering, augmenting, skorch's callbacks and the replay's copies, on all threads.
A GPU would do the arithmetic of gathering and augmenting, so those two count with their time on a
few jets. Pinning memory and the launches themselves are left out.
"""

import time
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from skorch.callbacks import Callback

from benchmarks import samples
from benchmarks.kernels.steps import N_JETS
from benchmarks.zoo import make_tagger
from skjet import StopTraining
from skjet._training import cuda_graphs, fast_step, jet_inputs, loader, net, trainer
from skjet._training.augmenter import Augmenter

_TIMED_EPOCHS, _FEW_JETS = 2, 4


class HostTime(NamedTuple):
    ms: float
    #: If the host did the GPU's share of gathering and augmenting too.
    ms_with_arithmetic: float
    share_replayed: float


class _NoGraphs:
    def __init__(self, device):
        pass

    def warm_up(self, function):
        pass

    def record(self, function):
        return tuple, function()


class _Timer(Callback):
    def __init__(self, on_device, report):
        self.on_device, self.report = on_device, report

    def on_epoch_begin(self, net, **kwargs):
        self.start_ = self._totals(net)

    def on_epoch_end(self, net, **kwargs):
        self.report(self._totals(net) - self.start_)
        if len(net.history) > _TIMED_EPOCHS:
            raise StopTraining

    def _totals(self, net):
        return np.array([time.process_time(), self.on_device(), net._fast_step.n_replays])


def _no_step(net, batch):
    return {"loss": torch.zeros(()), "y_pred": torch.zeros(len(batch[0]), 2)}


def replayed_step(name, n_jets=N_JETS, steps_in_epoch=100):
    whole, on_device, share = _fit(name, n_jets, steps_in_epoch)
    dispatch = _fit(name, _FEW_JETS, steps_in_epoch)[1]
    return HostTime(whole - on_device + dispatch, whole, share)


def _fit(name, n_jets, steps_in_epoch):
    """A step's ms, those of them that are spent on the device's work, and the share replayed."""
    epochs, on_device, build = [], [], trainer.build_net

    def timed(function):
        def call(*args):
            start = time.thread_time()
            result = function(*args)
            on_device.append(time.thread_time() - start)
            return result

        return call

    timer = _Timer(lambda: sum(on_device), epochs.append)
    options = {"batch_size": n_jets, "validation_fraction": None, "callbacks": [timer]}
    tagger = make_tagger(name, device="cpu", max_epochs=50, **options)
    late = {"sync_every": trainer._STEPS_BETWEEN_SYNCS}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(cuda_graphs.RECORDERS, cpu=_NoGraphs))
        for owner, attribute, value in [
            (net.TaggerNet, "plain_step", _no_step),
            (net, "spare_bytes", lambda device: 1 << 40),
            (loader, "_PREPARED_AHEAD", ("cpu",)),
            (fast_step, "require_agreement", lambda *_: None),
            (trainer, "build_net", lambda *args, **given: build(*args, **given | late)),
            (jet_inputs, "_gather", timed(jet_inputs._gather)),
            (Augmenter, "_change", timed(Augmenter._change)),
        ]:
            stack.enter_context(mock.patch.object(owner, attribute, value))
        tagger.fit(*samples.load("top", n_jets * steps_in_epoch))
    return np.mean(epochs[1:], axis=0) * (1e3, 1e3, 1) / steps_in_epoch
