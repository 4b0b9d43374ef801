"""One measurement of skjet or of a peer, in jets per second.

skjet is timed through its Pipeline, featurizing included. A peer is timed as the bare network on
inputs that are already padded and on the device.
"""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from sklearn.pipeline import make_pipeline

import skjet
from benchmarks import samples
from benchmarks.timing import best_seconds, peak_megabytes
from skjet._training import heap
from skjet._training.device import uses_bfloat16

MODELS = ("ParticleNet", "ParT", "L-GATr-slim")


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


def skjet_fit(setup):
    X, y = replace(setup, steps=3 * setup.steps).start()  # so that set-up weighs as in a real fit
    idle = peak_megabytes(setup.device)
    params = {"batch_size": setup.batch_size, "max_epochs": 1, "validation_fraction": None}
    tagger = _pipeline(setup).set_params(**{f"net__{k}": v for k, v in params.items()})
    tagger.fit(X[:16], y[:16])
    return len(y) / best_seconds(lambda: tagger.fit(X, y)), peak_megabytes(setup.device) - idle


def skjet_predict(setup, precision):
    X, y = setup.start()
    if setup.model == "L-GATr-slim":
        tagger = _pipeline(setup).set_params(net__max_epochs=1).fit(X[:64], y[:64])
    else:
        from skjet.pretrained import from_weaver

        tagger = from_weaver(_peer(setup).state_dict(), "kin", k=16)
    tagger.set_params(
        net__device=setup.device, net__precision=precision, net__compile=setup.compile
    )
    return len(y) / best_seconds(lambda: tagger.predict_proba(X), 4)


def peer_fit(setup, compiled, after_warm_up=None):
    X, y = setup.start()
    network = _peer(setup, compile_model=compiled).to(setup.device)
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
    seconds = sum(best_seconds(lambda b=b: steps(b), 2 + compiled) for b in runs)
    return len(y) / seconds, peak_megabytes(setup.device) - idle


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
    return len(y) / min(best_seconds(lambda n=n: predict(n)) for n in sizes)


def peer_onnx(setup):
    """weaver-core's own export, on one unpadded jet at a time."""
    from benchmarks.peers import onnx_session

    X, y = setup.start()
    session, jets = onnx_session(_peer(setup, for_inference=True).eval(), X, setup.threads)
    return len(y) / best_seconds(lambda: [session.run(None, jet) for jet in jets], 4)


def _pipeline(setup):
    steps = {
        "ParticleNet": [skjet.ParticleNetClassifier()],
        "ParT": [skjet.PairwiseInteractionEncoder(), skjet.ParTClassifier()],
        "L-GATr-slim": [skjet.LGATrSlimClassifier()],
    }[setup.model]
    tagger = make_pipeline(skjet.JetConstituentFeaturizer(), *steps)
    tagger.steps[-1] = (
        "net",
        steps[-1].set_params(device=setup.device, compile=setup.compile, verbose=0, random_state=0),
    )
    return tagger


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
