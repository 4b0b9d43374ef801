"""Clocks, peak memory and tables."""

import multiprocessing
import platform
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch


def best_seconds(function, repeats=2):
    """The fastest of some runs. On a shared machine, noise only ever adds time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(device="cpu"):
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 2**20
    status = Path("/proc/self/status")
    if status.exists():  # unlike getrusage, this does not inherit the parent's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_new_process(function, *args, imported=()):
    """So that no measurement inherits another's memory, caches or threads.

    The ``imported`` modules are imported just once, by a process that does nothing else.
    """
    forks = imported and "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if forks else "spawn")
    if forks:
        context.set_forkserver_preload(list(imported))
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()


def hardware(device="cpu"):
    name = torch.cuda.get_device_name() if device != "cpu" else platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells), flush=True)
