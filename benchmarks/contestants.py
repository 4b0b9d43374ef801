"""One measurement of skjet or of a peer, in jets per second.

skjet is timed through its Pipeline, featurizing included. A peer is timed as the bare network on
inputs that are already padded and on the device. Neither's set-up or warm-up is counted.
"""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np
import torch

from benchmarks import samples
from benchmarks.timing import best_seconds, peak_megabytes
from benchmarks.zoo import make_tagger
from skjet._training import heap
from skjet._training.device import uses_bfloat16

MODELS = ("ParticleNet", "ParT", "L-GATr-slim")
_EPOCHS = 4


@dataclass(frozen=True)
class Setup:
    model: str
    sample: str
    folder: Path | None
    device: str
    threads: int
    batch_size: int
    steps: int
    compile: bool | str = "auto"  # skjet's
    #: skjet's malloc setting, which any peer can have. It gains speed and costs memory.
    peer_heap: bool = True
    #: With batch norms that keep their statistics, in the peer too.
    fine_tuning: bool = False

    @property
    def half(self):
        has_it = uses_bfloat16("auto", torch.device(self.device), training=True)
        return has_it and self.model != "L-GATr-slim"

    def start(self, quiet=True):
        if quiet:
            warnings.simplefilter("ignore")
        torch.set_num_threads(self.threads)
        torch.manual_seed(0)
        return samples.load(self.sample, self.steps * self.batch_size, self.folder)


def skjet_fit(setup, precision):
    """Its speed in the best of some epochs, each charged with featurizing; and its peak memory."""
    X, y = setup.start()
    params = {"batch_size": setup.batch_size, "validation_fraction": None, "precision": precision}
    idle = peak_megabytes(setup.device)
    if setup.fine_tuning:
        params["pretrained"] = _pipeline(setup, max_epochs=1).fit(X[:16], y[:16])
    tagger = _pipeline(setup, max_epochs=_EPOCHS, **params).fit(X, y)
    seconds = min(epoch["dur"] for epoch in tagger[-1].net_.history)
    seconds += best_seconds(lambda: tagger[:-1].transform(X)) if len(tagger) > 1 else 0
    return len(y) / seconds, peak_megabytes(setup.device) - idle


def skjet_predict(setup, precision):
    X, y = _twice(*setup.start())
    if setup.model == "L-GATr-slim":
        tagger = _pipeline(setup, max_epochs=1).fit(X[:64], y[:64])
    else:
        from skjet.pretrained import from_weaver

        tagger = from_weaver(_peer(setup).state_dict(), "kin", k=16)
    tagger.set_params(
        net__device=setup.device, net__precision=precision, net__compile=setup.compile
    )
    return len(y) / best_seconds(lambda: tagger.predict_proba(X), 4)


def peer_fit(setup, compiled, after_warm_up=None, repeats=2):
    X, y = setup.start()
    network = _peer(setup, compile_model=compiled).to(setup.device)
    for layer in network.modules():
        if setup.fine_tuning and hasattr(layer, "running_mean"):
            layer.eval()
    idle = peak_megabytes(setup.device)
    inputs = [*_arguments(network, X, setup.device), torch.tensor(y, device=setup.device).long()]
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    # Static shapes compile to the fastest code, and trimming leaves only a few of them.
    run = torch.compile(network, dynamic=False) if compiled else network

    def steps(batches):
        for *arguments, labels in batches:
            optimizer.zero_grad()
            with torch.autocast(setup.device, torch.bfloat16, enabled=setup.half):
                torch.nn.functional.cross_entropy(run(*arguments), labels).backward()
            optimizer.step()

    batches = list(zip(*(x.split(setup.batch_size) for x in inputs), strict=True))
    if after_warm_up:
        steps(batches * (1 + 2 * compiled))  # it trims at random, and must meet every length
        after_warm_up()
    runs = [[batch] for batch in batches] if setup.device == "cpu" else [batches]
    # Each at its best, so that neither warming up nor a compilation is counted.
    seconds = sum(best_seconds(lambda b=b: steps(b), repeats + compiled) for b in runs)
    return len(y) / seconds, peak_megabytes(setup.device) - idle


def peer_memory(setup):
    return peer_fit(setup, False, repeats=1)[1]


@torch.no_grad()
def peer_predict(setup, compiled, after_warm_up=None):
    X, y = setup.start()
    network = _peer(setup, compile_model=compiled).to(setup.device).eval()
    inputs = _arguments(network, X, setup.device)
    run = torch.compile(network, dynamic=True) if compiled else network

    def predict(batch_size):
        with torch.autocast(setup.device, torch.bfloat16, enabled=setup.half):
            for arguments in zip(*(x.split(batch_size) for x in inputs), strict=True):
                run(*arguments).softmax(1)

    # The best of these; a batch of one would need a compilation of its own.
    sizes = (512, 2048) if setup.device != "cpu" else (4, 16) if compiled else (1, 4, 16)
    if after_warm_up:
        for size in sizes:
            predict(size)
        after_warm_up()
    if compiled or setup.device != "cpu":
        return len(y) / min(best_seconds(lambda n=n: predict(n)) for n in sizes)
    first, size = min((best_seconds(lambda n=n: predict(n), 1), n) for n in sizes)
    return len(y) / min(first, best_seconds(lambda: predict(size)))


def peer_onnx(setup):
    """weaver-core's own export, on one unpadded jet at a time."""
    from benchmarks.peers import onnx_session

    X, y = setup.start()
    session, jets = onnx_session(_peer(setup, for_inference=True).eval(), X, setup.threads)
    return len(y) / best_seconds(lambda: [session.run(None, jet) for jet in jets], 4)


def exported(setup):
    """One jet at a time in ONNX Runtime: weaver-core's file, and skjet's in float32 and int8."""
    from benchmarks import latency

    X, y = setup.start()
    network = _peer(setup, n_classes=10, for_inference=True).eval()
    with tempfile.TemporaryDirectory() as folder:
        return [1e3 / ms for ms in latency.measure(network, X, y, Path(folder))[1]]


def _twice(X, y):
    """The peer's jets twice over, so that a call's set-up weighs less."""
    rows = np.arange(2 * len(y)) % len(y)
    return ak.to_packed(X[rows]), y[rows]


def _pipeline(setup, **params):
    return make_tagger(setup.model, device=setup.device, compile=setup.compile, **params)


def _peer(setup, **options):
    from benchmarks import peers

    if setup.peer_heap:
        heap._configure(heap._KEEP)
    if setup.model == "L-GATr-slim":
        return peers.PaddedLGATrSlim(**options)
    build = peers.weaver_part if setup.model == "ParT" else peers.weaver_particlenet
    network = build(use_amp=setup.half, **options)
    network.trimmer._counter += network.trimmer.warmup_steps  # trim from the first step
    return network


def _arguments(network, X, device):
    from benchmarks.peers import featurized_arguments

    return [x.to(device) for x in featurized_arguments(network, X)]
