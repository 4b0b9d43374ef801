"""Train ParticleNeXt beside weaver-core's on a CPU, on the same jets, precision and threads.

skjet is timed through its Pipeline at its default batch. The peer is the bare network on inputs
that are already padded, with skjet's malloc setting, its own trimming, and the best of several
batch sizes.
"""

import argparse
import time
import warnings

import numpy as np
import torch
from sklearn.pipeline import make_pipeline

import skjet
from benchmarks import peers, samples
from benchmarks.timing import hardware, print_header, print_row
from skjet._training import heap

_BATCH = 128


def best_rate(function, n_jets, clock):
    """After one run that warms up."""
    times = []
    for _ in range(3):
        start = clock()
        function()
        times.append(clock() - start)
    return n_jets / min(times[1:])


def ours(X, y, clock):
    rows = np.tile(np.arange(len(y)), 3)  # so that set-up weighs as in a real fit
    X, y = X[rows], y[rows]
    net = skjet.ParticleNeXtClassifier(
        max_epochs=1, batch_size=_BATCH, validation_fraction=None, device="cpu", verbose=0
    )
    net.set_params(optimizer="adamw", precision="float32")
    steps = skjet.JetConstituentFeaturizer(), skjet.PairwiseInteractionEncoder(), net
    return best_rate(lambda: make_pipeline(*steps).fit(X, y), len(y), clock)


def peer(X, y, batch_size, compiled, clock):
    # Compiled, it would trim in Python at each step, so it gets batches that are trimmed already.
    network = peers.weaver_particlenext(trim=not compiled)
    network._counter = 5  # trim from the first step
    inputs = [*peers.featurized_arguments(network, X), torch.tensor(y).long()]
    batches = list(zip(*(x.split(batch_size) for x in inputs), strict=True))
    if compiled:
        lengths = [max(32, -(-int(batch[3].sum(2).max()) // 16) * 16) for batch in batches]
        batches = [
            (*(x[..., :n].contiguous() for x in batch[:4]), batch[4])
            for batch, n in zip(batches, lengths, strict=True)
        ]
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    run = torch.compile(network, dynamic=False) if compiled else network

    def epoch():
        for points, *arguments, labels in batches:
            optimizer.zero_grad()
            # It overwrites the points.
            torch.nn.functional.cross_entropy(run(points.clone(), *arguments), labels).backward()
            optimizer.step()

    heap._configure(heap._KEEP)
    return best_rate(epoch, len(y), clock)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.particlenext", description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[1, 2, 4, 16])
    parser.add_argument("--compiled", action="store_true", help="compile the peer; takes minutes")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(args.threads)
    clock = time.process_time if args.cpu_time else time.perf_counter
    X, y = samples.load("top", _BATCH)

    print(f"{hardware()}; {args.threads} threads; top jets; training in float32\n")
    print_header("ParticleNeXt", "Batch", "Jets/s", "skjet is faster by")
    speed = ours(X, y, clock)
    print_row("skjet", _BATCH, f"{speed:.0f}", "")
    for size in args.peer_batches:
        theirs = peer(X, y, size, args.compiled, clock)
        name = "weaver-core, " + ("compiled" if args.compiled else "eager")
        print_row(name, size, f"{theirs:.0f}", f"{speed / theirs:.2f}×")


if __name__ == "__main__":
    main()
