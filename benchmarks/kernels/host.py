"""What a default fit on a GPU leaves to the host, once its step is replayed from a CUDA graph.

It is a real fit on the CPU in which the network does nothing. So it counts drawing and trading the
jets, packing, gathering, augmenting, skorch's callbacks and the replay's copies, on all threads.
Here the host also does the arithmetic of the gathers and of augmentation; on a GPU it would pin
memory and launch those instead.
"""

import time
from contextlib import ExitStack
from unittest import mock

import torch
from skorch.callbacks import Callback

from benchmarks import samples
from benchmarks.kernels.steps import N_JETS
from benchmarks.zoo import make_tagger
from skjet import StopTraining
from skjet._training import cuda_graphs, fast_step, loader, net, trainer

_TIMED_EPOCHS = 2


class _NoGraphs:
    def __init__(self, device):
        pass

    def warm_up(self, function):
        pass

    def record(self, function):
        return tuple, function()


class _Timer(Callback):
    def __init__(self, epochs):
        self.epochs = epochs

    def on_epoch_begin(self, net, **kwargs):
        self.start_ = time.process_time(), net._fast_step.n_replays

    def on_epoch_end(self, net, **kwargs):
        seconds, replays = self.start_
        self.epochs.append((time.process_time() - seconds, net._fast_step.n_replays - replays))
        if len(self.epochs) > _TIMED_EPOCHS:
            raise StopTraining


def _no_step(net, batch):
    return {"loss": torch.zeros(()), "y_pred": torch.zeros(len(batch[0]), 2)}


def replayed_step(name, steps_in_epoch=100):
    """Milliseconds of CPU time for each step, and the share of steps that are replayed."""
    epochs, build = [], trainer.build_net
    options = {"batch_size": N_JETS, "validation_fraction": None, "callbacks": [_Timer(epochs)]}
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
        ]:
            stack.enter_context(mock.patch.object(owner, attribute, value))
        tagger.fit(*samples.load("top", N_JETS * steps_in_epoch))
    seconds, replays = zip(*epochs[1:], strict=True)
    return 1e3 * min(seconds) / steps_in_epoch, sum(replays) / len(replays) / steps_in_epoch
