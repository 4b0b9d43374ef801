"""Count a training step's work on a GPU beside the peers', and compile the kernels for four GPUs.

It needs no GPU and times none. It fails if a kernel spills registers on an A100 or H100.
"""

import argparse
import sys
import time
from collections import defaultdict
from unittest import mock

import torch

from benchmarks.kernels import steps
from benchmarks.kernels.counting import choosing_kernels, count
from benchmarks.kernels.host import replayed_step
from benchmarks.kernels.resources import SHARED_MEMORY, Variant, compile_for
from skjet.nn import Packing
from skjet.nn.ops.gpu import attention
from skjet.nn.ops.registry import IMPLEMENTATIONS

BYTES_TARGET, PADDING_TARGET, HOST_MS_TARGET = 1 / 3, 0.1, 5
GPUS = {70: "V100", 75: "T4", 80: "A100", 90: "H100"}


def in_half(name):
    return name != "L-GATr-slim"


def host_ms(function):
    """The least CPU time of several calls."""
    seconds = []
    for _ in range(8):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return 1e3 * min(seconds)


def dispatch_ms(build, name):
    """The same operations on so few numbers that their arithmetic is next to nothing.

    They run on the CPU, without autocast and with nothing launched, so a GPU's host needs longer.
    """
    network, logits, *_ = build(name, steps.jets(2, 17), "cpu", shrink=16)

    def step():
        network.zero_grad()
        steps.learn(logits)

    with (
        choosing_kernels("cpu", lambda *_, **__: None),
        mock.patch.object(torch.backends.mkldnn, "is_available", return_value=False),
        mock.patch.dict(IMPLEMENTATIONS["nearest_neighbors"], cpu=lambda *_: None),
    ):
        return host_ms(step)


def verdict(value, target):
    return "met" if value <= target else "MISSED"


def print_counts(names, details):
    jets = steps.jets()
    counts = steps.counts_of(jets)
    packing_ms = host_ms(lambda: Packing.from_counts(counts))
    print(f"Forward and backward, eager, for {len(counts)} top jets of {counts.sum()} particles.\n")
    print("| Network | Library | Launches | GB moved | Padded rows | Eager host ms, at least |")
    print("|---|---|--:|--:|--:|--:|")
    verdicts, tallies, eager_ms = [], {}, {}
    for name in names:
        logits = steps.own_step(name, jets, "meta")[1]
        own = tallies[name] = count(lambda f=logits: steps.learn(f), in_half(name))
        _, logits, kept, slots = steps.peer_step(name, jets, "meta")
        n_pairs = int((kept * (kept + 1) // 2).sum())
        peer = count(lambda f=logits: steps.learn(f), in_half(name), n_pairs)
        padded = own.padded_slots / (own.padded_slots + int(counts.sum()))
        ms = eager_ms[name] = dispatch_ms(steps.own_step, name) + packing_ms
        peer_ms = dispatch_ms(steps.peer_step, name)
        for library, tally, share, host in [
            ("skjet", own, padded, ms),
            (steps.PEERS[name], peer, 1 - kept.float().mean() / slots, peer_ms),
        ]:
            print(
                f"| {name} | {library} | {len(tally.launches)} | {tally.bytes / 1e9:.1f} "
                f"| {share:.0%} | {host:.1f} |"
            )
        ratio = own.bytes / peer.bytes
        verdicts.append(
            f"{name}: bytes {ratio:.2f} of the peer's ({verdict(ratio, BYTES_TARGET)}), padding "
            f"{verdict(padded, PADDING_TARGET)}."
        )
    print("\nTargets: a third of the bytes, and 10% padding.", *verdicts, sep="\n")
    covered = (counts + -counts % attention.TILE).square().sum()
    print(f"Attention's tiles are {1 - counts.square().sum() / covered:.0%} idle, in registers.")
    print(f"Of skjet's host time, {packing_ms:.2f} ms is packing the batch.")
    print_host_times(eager_ms)
    for name, tally in tallies.items() if details else ():
        by_operation = defaultdict(list)
        for operation, size in tally.launches:
            by_operation[operation].append(size)
        print(f"\n{name}")
        for operation, sizes in sorted(by_operation.items(), key=lambda item: -sum(item[1]))[:20]:
            print(f"  {sum(sizes) / 1e9:6.2f} GB {len(sizes):5} × {operation}")


def print_host_times(eager_ms):
    print(f"\nThe host's ms for a step of a default fit, against a target of {HOST_MS_TARGET}.\n")
    print("| Network | Steps replayed | Host ms, at least | Target | With the GPU's arithmetic |")
    print("|---|--:|--:|---|--:|")
    for name, eager in eager_ms.items():
        *times, share = replayed_step(name)
        ms, whole = (x + (1 - share) * eager for x in times)
        print(f"| {name} | {share:.0%} | {ms:.1f} | {verdict(ms, HOST_MS_TARGET)} | {whole:.1f} |")


def variants(names, capability):
    """Of training and prediction in the default precision. Older GPUs have no bfloat16."""
    found, modern = {}, capability >= 80
    for name in names:
        network, logits = steps.own_step(name, steps.jets(32), "meta")
        training = count(lambda f=logits: steps.learn(f), modern and in_half(name), None, modern)
        network.eval()
        with torch.no_grad():
            prediction = count(logits, False, None, modern)
        found |= dict.fromkeys(Variant.of(*call) for call in training.kernels + prediction.kernels)
    return list(found)


def print_resources(names, capabilities, details):
    """Gives what is wrong. On a V100 or T4 a spill is no fault, and the reference may step in."""
    print("\n| GPU | Kernel | Variants | Registers | Spilled bytes | Shared KiB | Fall back |")
    print("|---|---|--:|--:|--:|--:|--:|")
    faults = []
    for capability in capabilities:
        usages, failed = defaultdict(list), defaultdict(int)
        for variant in variants(names, capability):
            try:
                usage = compile_for(variant, capability)
                usages[variant.kernel].append(usage)
                runs, flawed = (
                    usage.shared <= SHARED_MEMORY[capability],
                    usage.spilled or usage.atomics,
                )
            except Exception as error:
                usage, runs, flawed = error, False, True
            failed[variant.kernel] += not runs
            if capability >= 80 and (flawed or not runs):
                faults.append(f"sm_{capability}: {usage} in {variant}")
            if details:
                print(f"sm_{capability}", usage, variant, flush=True)
        for kernel in sorted(failed):
            registers, spilled, shared = (
                max((u[i] for u in usages[kernel]), default=0) for i in range(3)
            )
            print(
                f"| {GPUS[capability]} (sm_{capability}) | {kernel} | {len(usages[kernel])} "
                f"| {registers} | {spilled} | {shared / 1024:.0f} | {failed[kernel]} |",
                flush=True,
            )
    return faults


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=steps.NETWORKS, default=steps.NETWORKS)
    parser.add_argument("--sm", nargs="*", type=int, choices=GPUS, default=[80, 90, 70, 75])
    parser.add_argument("--no-counts", action="store_true")
    parser.add_argument("--details", action="store_true", help="by operation and by variant")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if not options.no_counts:
        print_counts([name for name in options.networks if name in steps.PEERS], options.details)
    if options.sm and (faults := print_resources(options.networks, options.sm, options.details)):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
