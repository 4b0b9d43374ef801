"""Time PELICAN's training beside pelican-lite's, on the same jets, threads and malloc setting.

The peer gets its edges and their features ready made, and its best batch size counts.
"""

import argparse
from pathlib import Path

import awkward as ak
import numpy as np
import torch
from pelican.nets import PELICAN
from pelican.utils import get_batch_from_ptr, get_edge_attr, get_edge_index_from_ptr

import skjet
from benchmarks.samples import SAMPLES, load
from benchmarks.timing import best_seconds, hardware, print_header, print_row
from skjet._training.heap import reusing_memory

_N_JETS = 32
_PEER_BATCH_SIZES = (1, 2, 8)  # on a CPU it is fastest on small ones


def skjet_speed(net, X, y):
    rows = np.arange(8 * len(y)) % len(y)
    X, y = ak.to_packed(X[rows]), y[rows]
    return len(y) / best_seconds(lambda: net.fit(X, y))


def peer_arguments(X):
    """With the two beams, and as many input channels as skjet's network has."""
    beams = torch.tensor([[1.0, 0, 0, 1], [1, 0, 0, -1]])
    jets = [
        torch.cat([beams, torch.tensor([jet[name].tolist() for name in ("E", "px", "py", "pz")]).T])
        for jet in X.constituents
    ]
    p4, offsets = torch.cat(jets), torch.tensor([0, *map(len, jets)]).cumsum(0)
    edges = get_edge_index_from_ptr(offsets, p4.shape, remove_self_loops=False)
    is_beam = torch.cat([torch.arange(len(jet)) < 2 for jet in jets])
    products = get_edge_attr(p4, edges)[:, None] * torch.linspace(0.1, 1, 8)
    scalars = torch.stack([is_beam, ~is_beam], dim=1).float()
    return edges, get_batch_from_ptr(offsets), products, scalars


def peer_speed(peer, X, y, batch_size):
    batches = [
        (peer_arguments(X[i : i + batch_size]), torch.tensor(y[i : i + batch_size]).long())
        for i in range(0, len(y), batch_size)
    ]
    optimizer = torch.optim.AdamW(peer.parameters(), fused=True)

    def steps(batches):
        for arguments, labels in batches:
            optimizer.zero_grad()
            logits = peer(*arguments, num_graphs=len(labels))
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()

    with reusing_memory(release=True):
        steps([max(batches, key=lambda batch: len(batch[0][2]))])  # the heap grows, or it compiles
        return len(y) / best_seconds(lambda: steps(batches), 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pelican", description=__doc__)
    parser.add_argument("--sample", choices=SAMPLES, default="top")
    parser.add_argument("--data", type=Path, help="folder with <sample>_train.parquet")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--compiled", action="store_true", help="compile the peer; takes minutes")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    X, y = load(args.sample, _N_JETS, args.data)
    net = skjet.PELICANClassifier(
        recipe="paper", max_epochs=1, validation_fraction=None, device="cpu", verbose=0
    )
    print(f"{hardware()}; {args.threads} threads; {args.sample} jets\n")
    print_header("Training", "Jets/s", "skjet is ahead by")
    print_row("skjet, batches of 64", f"{(ours := skjet_speed(net, X, y)):.0f}", "")
    ratio = (net.message_width + 0.5) / net.width  # it rounds down
    peer = PELICAN(
        8, 2, 0, 0, 2, net.depth, net.width, ratio, factorize=True, compile=args.compiled
    )
    for batch_size in _PEER_BATCH_SIZES:
        theirs = peer_speed(peer, X, y, batch_size)
        print_row(
            f"pelican-lite, batches of {batch_size}", f"{theirs:.1f}", f"{ours / theirs:.1f}×"
        )


if __name__ == "__main__":
    main()
