"""The CUDA tests, skjet's speed and memory beside its peers', and a profile, in ten minutes.

Every part has a process of its own and a time limit, so a failure costs only its own results.
"""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import torch
from joblib import cpu_count

from benchmarks import samples
from benchmarks.contestants import MODELS
from benchmarks.timing import hardware, print_header, print_row
from benchmarks.turns import Part, run_in_turns

_ROOT = Path(__file__).parents[1]
_KINDS = ("skjet", "peer_training", "peer_inference")
_GIB_PER_PART = 12
_WARM_UP_SHARE, _SPARE_SECONDS = 0.72, 20
#: Title, skjet's figure, the peer's, and the ratio to reach by whether the model is L-GATr-slim.
_ROWS = [
    ("training, jets/s", "training", "training", ("≥ 2", "≥ 2")),
    ("inference, jets/s", "inference", "inference", ("≥ 3", "≥ 2")),
    ("– without the transformers", "network", "inference", ("", "")),
    ('– with precision="bfloat16"', "bfloat16", "inference", ("", "")),
    ("peak memory in training, MB", "allocated", "allocated", ("≤ 0.5", "")),
    ("– reserved by torch", "reserved", "reserved", ("", "")),
]


def tests_command(device):
    """Only files with CUDA tests are collected, since others import the readers of files."""
    pytest = [sys.executable, "-m", "pytest", "-v", "--tb=short", "--continue-on-collection-errors"]
    if device == "cpu":
        return [*pytest, "tests/classifiers/test_fast_step.py", "-k", "each_optimiser"]
    has_cuda_tests = re.compile(r"mark\.cuda|def test_\w+\([^)]*\bdevice\b")
    files = [f for f in Path("tests").rglob("test_*.py") if has_cuda_tests.search(f.read_text())]
    return [*pytest, "-m", "cuda", *map(str, sorted(files))]


def print_table(tests, parts, models):
    print_header("Model", "Measure", "skjet", "Peer", "Ratio", "Target")
    log = tests.log.read_text(errors="replace")
    failed = re.findall(r"^(\S+::.+?) (?:FAILED|ERROR) +\[", log, re.MULTILINE)
    n_passed = len(re.findall(r" PASSED +\[", log))
    _note(
        "all", "tests", f"{n_passed} passed, {len(failed)} failed. {', '.join(failed[:8])}".strip()
    )
    if tests.problem:
        _note("all", "FAILED: tests", tests.problem)
    for model in models:
        ours, training, inference = (parts[model, kind].results for kind in _KINDS)
        theirs = inference | training
        for title, own, peers, targets in _ROWS:
            a, b = ours.get(own), theirs.get(peers)
            if a or not title.startswith("–"):
                cells = [f"{x:,.0f}" if x else "–" for x in (a, b)]
                ratio = f"{a / b:.2f}" if a and b else "–"
                print_row(model, title, *cells, ratio, targets[model == "L-GATr-slim"])
        seconds = [f"{x['warm_up']:.0f}" if x else "–" for x in (ours, training)]
        print_row(model, "warming up, s", *seconds, "", "")
        for key in ("step", "augmentation", "training_profile", "inference_profile"):
            _note(model, key.replace("_", " "), ours.get(key, "–"))
        log = parts[model, "skjet"].log.read_text(errors="replace")
        for warning in dict.fromkeys(re.findall(r"RuntimeWarning: (.{,300})", log)):
            _note(model, "warning", warning)
        for kind in _KINDS:
            if problem := parts[model, kind].problem:
                _note(model, f"FAILED: {kind}", problem)


def _note(model, title, text):
    print_row(model, title, text.replace("|", "/"), "", "", "")


def parts_at_once(device):
    n_cores = cpu_count()
    if device == "cpu":
        return min(n_cores, 2)
    memory = torch.cuda.get_device_properties().total_memory / 2**30
    return max(1, min(n_cores, int(memory // _GIB_PER_PART)))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--minutes", type=float, default=10, help="raise it on a small machine")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses at tiny sizes"
    )
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit("This needs a CUDA device. To rehearse it without one, add --device cpu.")
    os.chdir(_ROOT)
    folder = Path(tempfile.mkdtemp(prefix="skjet-benchmark-"))
    print(f"This takes up to {args.minutes:g} minutes. Logs are in {folder}.\n", flush=True)
    tests, command = Part("tests", tests_command(args.device), folder), "benchmarks.cuda_parts"
    parts = {
        (model, kind): Part(
            f"{model}-{kind}", [sys.executable, "-m", command, kind, model, args.device], folder
        )
        for model in args.models
        for kind in _KINDS
    }
    everything, seconds = [tests, *parts.values()], 60 * args.minutes - _SPARE_SECONDS
    at_once = parts_at_once(args.device)
    if at_once == 1:  # or the tests could take all the time
        everything.append(everything.pop(0))
    run_in_turns(everything, at_once, _WARM_UP_SHARE * seconds, seconds)
    jets = (
        "the shipped top jets" if samples.has_shipped_jets() else "random jets of top jets' sizes"
    )
    print(f"{hardware(args.device)}; {jets}.")
    if args.device == "cpu":
        print(
            "A rehearsal on a few jets, with peers that are not compiled: no figure means anything."
        )
    print()
    print_table(tests, parts, args.models)
    sys.exit(any(part.problem for part in everything))


if __name__ == "__main__":
    main()
