"""Time skjet beside its peers, on the same jets, threads, instructions and malloc setting."""

import argparse
import os
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch

from benchmarks import contestants
from benchmarks.contestants import Setup
from benchmarks.samples import SAMPLES
from benchmarks.timing import hardware, in_new_process, print_header, print_row

PEERS = ("eager", "onnx", "compiled")
TASKS = ("fit", "fine-tune", "bfloat16", "memory", "predict", "exported")
TASKS_OF = {
    "ParticleNet": TASKS[:-1],
    "ParT": TASKS,
    "L-GATr-slim": ("fit", "predict"),
    "LorentzNet": ("fit", "memory"),
}
#: Compiling takes minutes, and by default is done only where it makes the fastest peer.
WORTH_COMPILING = {("ParticleNet", "fit"), ("ParticleNet", "fine-tune")}
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
}

measured = cache(
    partial(
        in_new_process, imported=["benchmarks.contestants", "benchmarks.peers", "skjet.classifiers"]
    )
)


def for_peer(setup, task):
    """On a CPU the peers train fastest on small batches, which stay in cache."""
    if setup.model == "LorentzNet":
        setup = replace(setup, model="ParticleNet")
    if task == "memory":
        return replace(setup, steps=1, peer_heap=False)
    if task == "predict":
        return setup if setup.device == "cpu" else replace(setup, steps=2 * setup.steps)
    if setup.device == "cpu":
        return replace(setup, batch_size=setup.batch_size // 4, steps=4 * setup.steps)
    return setup


def rows(setup, task, peer):
    """The task as it is printed, skjet's figure, the peer's name and the peer's figure."""
    setup = replace(setup, fine_tuning=task == "fine-tune")
    theirs, compiled = for_peer(setup, task), peer == "compiled"
    name = peer if theirs.model == setup.model else f"{peer} {theirs.model}"
    if task in ("fit", "fine-tune") and peer != "onnx":
        ours = measured(contestants.skjet_fit, setup, "auto")[0]
        yield task, ours, name, measured(contestants.peer_fit, theirs, compiled)[0]
    elif task == "bfloat16" and peer == "eager" and setup.device == "cpu":
        half, full = (measured(contestants.skjet_fit, setup, p)[0] for p in ("bfloat16", "auto"))
        yield "fit, bfloat16", half, "skjet in float32", full
    elif task == "memory" and peer == "eager":
        ours = measured(contestants.skjet_fit, setup, "auto")[1]
        yield "peak memory in fit, MB", ours, name, measured(contestants.peer_memory, theirs)
    elif task == "exported" and peer == "onnx":
        speed, *ours = measured(contestants.exported, setup)
        for precision, own in zip(("float32", "int8"), ours, strict=True):
            yield f"exported, one jet, {precision}", own, name, speed
    elif task == "predict" and (peer != "onnx" or setup.model != "L-GATr-slim"):
        job = (contestants.peer_onnx, setup) if peer == "onnx" else None
        speed = measured(*job or (contestants.peer_predict, theirs, compiled))
        has_half = setup.model != "L-GATr-slim" and not os.environ.get("ONEDNN_MAX_CPU_ISA")
        for precision in ("float32", "bfloat16")[: 1 + has_half]:
            ours = measured(contestants.skjet_predict, theirs, precision)
            yield f"predict, {precision}", ours, name, speed


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TASKS_OF, default=list(TASKS_OF))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--compile-all", action="store_true", help="compile the peer in every row")
    parser.add_argument("--avx2", action="store_true", help="keep skjet and the peer to AVX2")
    parser.add_argument("--sample", choices=SAMPLES, default="top")
    parser.add_argument("--data", type=Path, help="folder with <sample>_train.parquet")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--batch-size", type=int, help="128 on a CPU, 512 on a GPU")
    parser.add_argument("--steps", type=int, help="batches in the sample: 2 on a CPU, 40 on a GPU")
    parser.add_argument("--compile", choices=("on", "graphs"), help="compile skjet's network")
    return parser.parse_args()


def main():
    args, start = arguments(), time.monotonic()
    peers, tasks, on_cpu = list(args.peers), list(args.tasks), args.device == "cpu"
    if args.avx2:  # ONNX Runtime and the C++ compiler would not keep to it, and it has no bfloat16
        os.environ |= AVX2
        peers, tasks = ["eager"], [task for task in tasks if task != "bfloat16"]
    peers = [peer for peer in peers if on_cpu or peer != "onnx"]
    sizes = args.batch_size or (128 if on_cpu else 512), args.steps or (2 if on_cpu else 40)
    compiles = {"on": True, None: "auto"}.get(args.compile, args.compile)
    common = args.sample, args.data, args.device, args.threads, *sizes, compiles
    print(f"{measured(hardware, args.device)}; {args.threads} threads; {args.sample} jets\n")
    print_header("Model", "Task", "skjet, jets/s", "Peer", "Peer, jets/s", "Ratio")
    cases = [(m, t, p) for m in args.models for t in TASKS_OF[m] if t in tasks for p in peers]
    # What takes longest comes last. Inductor keeps what it has compiled for the next run.
    cases.sort(key=lambda case: (case[2] == "compiled", case[1] == "exported"))
    for model, task, peer in cases:
        if peer != "compiled" or args.compile_all or not on_cpu or (model, task) in WORTH_COMPILING:
            for label, ours, name, theirs in rows(Setup(model, *common), task, peer):
                figures = f"{ours:.0f}", name, f"{theirs:.0f}", f"{ours / theirs:.2f}×"
                print_row(model, label, *figures)
    print(f"\nIn {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
