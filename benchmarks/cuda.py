"""The CUDA tests, the benchmark and a profile in under ten minutes, on the shipped jets.

Each stage has a time limit and prints as it goes, so a slow one costs only its own results.
"""

import subprocess
import sys

import torch

SPEED = ["benchmarks", "--device", "cuda", "--models"]
STAGES = [
    (110, ["pytest", "-q", "-m", "cuda", "-n", "4"]),
    (130, [*SPEED, "ParticleNet", "ParT", "--peers", "eager"]),
    (30, ["benchmarks.profile", "--device", "cuda"]),
    (160, [*SPEED, "ParticleNet", "--peers", "compiled", "--compile", "on"]),
    (160, [*SPEED, "ParT", "--peers", "compiled", "--compile", "on"]),
]


def main():
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA device. On a CPU, run: python -m benchmarks")
    failed = []
    for seconds, arguments in STAGES:
        command = [sys.executable, "-m", *arguments]
        print("\n$ python -m", *arguments, flush=True)
        # timeout ends the stage's worker processes too, which would otherwise keep the GPU busy.
        if subprocess.run(["timeout", str(seconds), *command]).returncode:
            failed.append(" ".join(arguments))
    sys.exit(f"Failed or ran out of time: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
