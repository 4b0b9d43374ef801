"""One jet at a time on one thread in ONNX Runtime, beside weaver-core's export of the same network.

skjet's file starts from four-momenta; weaver-core's is given ready features.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers, samples
from benchmarks.timing import hardware, print_header, print_row
from skjet.export import OnnxTagger, to_int8, to_onnx
from skjet.pretrained import JETCLASS_CLASSES, from_weaver


def milliseconds(contestants, rounds=5):
    """The mean over the jets of each one's fastest run. Turns alternate, so noise is shared."""
    best = [np.full(len(jets), np.inf) for _, jets in contestants]
    for _ in range(rounds):
        for (session, jets), times in zip(contestants, best, strict=True):
            for i, feeds in enumerate(jets):
                start = time.perf_counter()
                session.run(None, feeds)
                times[i] = min(times[i], time.perf_counter() - start)
    return [1e3 * times.mean() for times in best]


def measure(network, X, y, folder, **settings):
    """The report of ``to_int8``, and the times of weaver-core's file and of its rows."""
    y = np.array(["QCD", "Tbqq"])[y]
    tagger = from_weaver(network.state_dict(), "kin", JETCLASS_CLASSES, **settings)
    to_onnx(tagger, folder / "float32.onnx", X)
    report = to_int8(
        tagger,
        folder / "int8.onnx",
        X,
        y,
        signal_efficiency=0.8,
        max_auc_loss=1,
        max_relative_loss=1,
    )
    timed = X[:200]
    contestants = [peers.onnx_session(network, timed, 1)]
    for precision in report.index:
        exported = OnnxTagger(folder / f"{precision}.onnx")
        contestants.append(
            (exported.session_, [exported.feeds(timed[i : i + 1]) for i in range(len(timed))])
        )
    return report, milliseconds(contestants)


def compare(name, network, X, y, folder, **settings):
    report, (theirs, *ours) = measure(network, X, y, folder, **settings)
    for (precision, row), ms in zip(report.iterrows(), ours, strict=True):
        physics = (f"{row.auc:.4f}", f"{row.rej80:.0f}") if len(y) > 200 else ("–", "–")
        print_row(name, precision, f"{ms:.2f}", f"{theirs:.2f}", f"{theirs / ms:.2f}×", *physics)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--sample", choices=samples.SAMPLES, default="top")
    parser.add_argument("--data", type=Path, help="folder with <sample>_test.parquet")
    parser.add_argument("--weights", type=Path, help="ParticleNet_kin.pt, to measure AUC as well")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    X, y = samples.load(args.sample, 5000 if args.weights else 200, args.data, "test")
    particlenet = peers.weaver_particlenet(7, 10, for_inference=True)
    if args.weights:
        state = torch.load(args.weights, weights_only=True, map_location="cpu")
        particlenet.load_state_dict(
            {name.removeprefix("mod."): x for name, x in state.items()}, strict=False
        )
    print(f"{hardware()}; {args.sample} jets\n")
    print_header("Network", "Precision", "skjet, ms", "weaver-core, ms", "Ratio", "AUC", "Rej80")
    with tempfile.TemporaryDirectory() as folder:
        compare("ParticleNet", particlenet.eval(), X, y, Path(folder), k=16)
        compare(
            "ParT",
            peers.weaver_part(7, 10, for_inference=True).eval(),
            X[:200],
            y[:200],
            Path(folder),
        )


if __name__ == "__main__":
    main()
