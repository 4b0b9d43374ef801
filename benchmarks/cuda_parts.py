"""The measurements of ``python -m benchmarks.cuda``, each of which has a process of its own."""

import sys
import time
from itertools import islice

import torch
from skorch.callbacks import Callback

from benchmarks import contestants
from benchmarks.contestants import Setup
from benchmarks.profile import shares
from benchmarks.timing import best_seconds, peak_megabytes
from benchmarks.turns import Reporter
from benchmarks.zoo import make_tagger
from skjet._training.net import StopTraining
from skjet._training.step_plan import MIN_STEPS_TO_COMPILE

_EPOCH_STEPS, _PEER_STEPS, _PROFILED_STEPS = 100, 24, 3
_TIMED_EPOCHS = 2


class Measurement(Reporter):
    def __init__(self, model, device):
        super().__init__()
        self.model, self.device, self.on_gpu = model, device, device == "cuda"
        self.batch_size = make_tagger(model)[-1]._paper.batch_size if self.on_gpu else 4

    def setup(self, steps):
        sizes = self.batch_size, steps if self.on_gpu else 2
        return Setup(self.model, "top", None, self.device, torch.get_num_threads(), *sizes)

    def wait_for_turn(self):
        if self.on_gpu:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        super().wait_for_turn()
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()

    def report_memory(self, earlier_peak=0):
        self.report(allocated=max(earlier_peak, peak_megabytes(self.device)))
        if self.on_gpu:
            self.report(reserved=torch.cuda.max_memory_reserved() / 2**20)


class TimeEpochs(Callback):
    """Lets the first epoch of a long fit warm up, times the next ones, and ends the fit."""

    def __init__(self, measurement):
        self.measurement = measurement

    def on_epoch_begin(self, net, **kwargs):
        self.start_ = time.perf_counter()

    def on_epoch_end(self, net, dataset_train=None, **kwargs):
        """The epoch's losses have been read by now, so the device has finished."""
        seconds, measurement = time.perf_counter() - self.start_, self.measurement
        if len(net.history) == 1:
            # A replay allocates nothing, so its peak is that of the first epoch.
            self.peak_, self.speed_ = peak_megabytes(measurement.device), 0
            measurement.wait_for_turn()
            return
        self.speed_ = max(self.speed_, len(dataset_train) / seconds)
        if len(net.history) > _TIMED_EPOCHS:
            measurement.report(training=self.speed_, step=_describe_step(net))
            measurement.report(augmentation=_describe_augmentation(dataset_train))
            measurement.report_memory(self.peak_)
            self.predict()
            batches = list(islice(net.get_iterator(dataset_train, True), _PROFILED_STEPS))
            profile = shares(lambda: [net.train_step(b) for b in batches], measurement.on_gpu)
            measurement.report(training_profile=profile)
            raise StopTraining


def _describe_step(net):
    if (step := net._fast_step) is None:
        return "plain"
    replays = f"{step.n_replays} of {net.steps_done} steps replayed from {step.n_recorded} graphs"
    return f"{'compiled' if step.compiles else 'not compiled'}, {replays}"


def _describe_augmentation(dataset):
    augmenter = dataset.examples.inputs.augmenter
    return ", ".join(x._name for x in augmenter.augmentations) if augmenter else "none"


def skjet(measurement):
    setup = measurement.setup(_EPOCH_STEPS)
    X, y = setup.start(quiet=False)
    options = {"device": setup.device, "validation_fraction": None}
    scorer = make_tagger(setup.model, max_epochs=1, **options).fit(X[:16], y[:16])
    featurized = scorer[:-1].transform(X)
    predictions = {
        "inference": lambda: scorer.set_params(net__precision="auto").predict_proba(X),
        "network": lambda: scorer[-1].set_params(precision="auto").predict_proba(featurized),
        "bfloat16": lambda: scorer.set_params(net__precision="bfloat16").predict_proba(X),
    }
    if not setup.half:
        del predictions["bfloat16"]
    for predict in predictions.values():
        predict()

    timer = TimeEpochs(measurement)
    # Before any profile, since the profiler leaves launches slower.
    timer.predict = lambda: [
        measurement.report(**{name: len(y) / best_seconds(predict)})
        for name, predict in predictions.items()
    ]
    epochs = -(-MIN_STEPS_TO_COMPILE // _EPOCH_STEPS)  # a fit as long as a real one
    options |= {"max_epochs": epochs, "batch_size": setup.batch_size, "callbacks": [timer]}
    make_tagger(setup.model, **options).fit(X, y)
    some = X[: 4 * setup.batch_size]
    scorer.set_params(net__precision="auto")
    profile = shares(lambda: scorer.predict_proba(some), measurement.on_gpu)
    measurement.report(inference_profile=profile)


def peer_training(measurement):
    setup = measurement.setup(_PEER_STEPS)
    speed, _ = contestants.peer_fit(setup, measurement.on_gpu, measurement.wait_for_turn)
    measurement.report(training=speed)
    measurement.report_memory()


def peer_inference(measurement):
    setup = measurement.setup(_PEER_STEPS * 2)
    speed = contestants.peer_predict(setup, measurement.on_gpu, measurement.wait_for_turn)
    measurement.report(inference=speed)


PARTS = {part.__name__: part for part in (skjet, peer_training, peer_inference)}

if __name__ == "__main__":
    PARTS[sys.argv[1]](Measurement(*sys.argv[2:]))
