"""Where the time of a fit and of a prediction goes, by torch operator or by GPU kernel."""

import argparse

import torch

from benchmarks import samples
from benchmarks.zoo import NAMES, make_tagger


def shares(function, on_gpu):
    function()
    with torch.profiler.profile() as profile:
        function()
        if on_gpu:
            torch.cuda.synchronize()
    # A kernel's time is also booked to the operator that launched it, unless a graph did.
    kind = torch.autograd.DeviceType.CUDA if on_gpu else torch.autograd.DeviceType.CPU
    time = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    events = [(getattr(e, time), e.key) for e in profile.key_averages() if e.device_type == kind]
    events.sort(reverse=True)
    if not (total := sum(spent for spent, _ in events)):
        return "the profiler saw nothing"
    return ", ".join(f"{key[:50]} {spent / total:.0%}" for spent, key in events[:10])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("--taggers", nargs="+", choices=NAMES[1:], default=["ParticleNet", "ParT"])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"
    X, y = samples.load("top", 5120 if on_gpu else 256)
    for name in args.taggers:
        options = {"batch_size": 512 if on_gpu else 128, "validation_fraction": None}
        tagger = make_tagger(name, max_epochs=1, device=args.device, **options)
        print(f"{name} fit:", shares(lambda t=tagger: t.fit(X, y), on_gpu), flush=True)
        print(f"{name} predict:", shares(lambda t=tagger: t.predict_proba(X), on_gpu), flush=True)


if __name__ == "__main__":
    main()
