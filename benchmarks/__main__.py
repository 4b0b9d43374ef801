"""Time skjet beside its peers, on the same jets, precision and threads."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import contestants
from benchmarks.contestants import MODELS, Setup
from benchmarks.samples import SAMPLES
from benchmarks.timing import hardware, in_new_process, print_header, print_row

PEERS = ("eager", "compiled", "onnx")


def compare(setup, peers, with_memory):
    def row(task, ours, theirs, unit=""):
        cells = [
            f"{theirs[peer]:.0f}{unit} ({ours / theirs[peer]:.2f}×)" if peer in theirs else "–"
            for peer in PEERS
        ]
        print_row(setup.model, task, f"{ours:.0f}{unit}", *cells)

    modes = {peer: peer == "compiled" for peer in peers if peer != "onnx"}
    speed, memory = in_new_process(contestants.skjet_fit, setup)
    # On a CPU the peers train fastest on small batches, which stay in cache.
    small = replace(setup, batch_size=setup.batch_size // 4, steps=setup.steps * 2)
    best = small if setup.device == "cpu" else setup
    fits = {peer: in_new_process(contestants.peer_fit, best, mode) for peer, mode in modes.items()}
    if best is small and "eager" in fits and with_memory:
        frugal = replace(setup, steps=1, peer_heap=False)
        large = in_new_process(contestants.peer_fit, frugal, False)
        fits["eager"] = max(fits["eager"][0], large[0]), large[1]
    row("fit", speed, {peer: fit[0] for peer, fit in fits.items()})
    if with_memory:
        same_batch = ["eager"] if best is small else modes
        row("peak memory in fit", memory, {p: fits[p][1] for p in same_batch if p in fits}, " MB")

    setup = replace(setup, steps=2 * setup.steps) if setup.device != "cpu" else setup
    theirs = {peer: in_new_process(contestants.peer_predict, setup, m) for peer, m in modes.items()}
    if "onnx" in peers and setup.device == "cpu" and setup.model != "L-GATr-slim":
        theirs["onnx"] = in_new_process(contestants.peer_onnx, setup)
    for precision in ("float32", "bfloat16")[: 1 + (setup.model != "L-GATr-slim")]:
        row(
            f"predict, {precision}",
            in_new_process(contestants.skjet_predict, setup, precision),
            theirs,
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--sample", choices=SAMPLES, default="top")
    parser.add_argument("--data", type=Path, help="folder with <sample>_train.parquet")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--no-memory", action="store_true", help="skip the peer's large batches")
    parser.add_argument("--compile", choices=("on", "graphs"), help="compile skjet's network")
    args = parser.parse_args()

    batch_size, steps = (128, 2) if args.device == "cpu" else (512, 40)
    print(f"{hardware(args.device)}; {args.threads} threads; {args.sample} jets; jets/s\n")
    print_header("Model", "Task", "skjet", "Peer, eager", "Peer, compiled", "Peer, ONNX Runtime")
    for model in args.models:
        setup = Setup(model, args.sample, args.data, args.device, args.threads, batch_size, steps)
        compiled = {"on": True, None: "auto"}.get(args.compile, args.compile)
        setup = replace(setup, compile=compiled)
        compare(setup, args.peers, not args.no_memory)


if __name__ == "__main__":
    main()
