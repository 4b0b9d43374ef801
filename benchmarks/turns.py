"""Processes that warm up side by side, and are then timed one at a time.

Compiling takes most of a GPU benchmark's time, and little of the GPU's.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


class Part:
    """A command, with its output in ``<name>.log`` and what it has reported in ``<name>.json``."""

    def __init__(self, name, command, folder):
        self.command, self.process, self.problem = command, None, "not started in time"
        self.log, self.report = folder / f"{name}.log", folder / f"{name}.json"
        self.report.unlink(missing_ok=True)
        self.log.write_text("")

    def start(self):
        self.problem = None
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"BENCHMARK_REPORT": str(self.report), "PYTHONUNBUFFERED": "1"},
                start_new_session=True,  # so that the compiler's workers can be ended with it
            )

    @property
    def results(self):
        return json.loads(self.report.read_text()) if self.report.exists() else {}

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def is_warming_up(self):
        return self.is_running and "warm_up" not in self.results

    def end(self):
        if self.process is None:
            return
        if self.is_running:
            self.problem = "ran out of time"
        elif self.process.returncode:
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            self.problem = f"exit {self.process.returncode}: {last[:200]}"
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.process = None


def run_in_turns(parts, at_once, warm_up_seconds, total_seconds):
    start, waiting = time.monotonic(), list(parts)
    try:
        while time.monotonic() - start < warm_up_seconds:
            busy = sum(part.is_warming_up for part in parts)
            if waiting and busy < at_once:
                waiting.pop(0).start()
            elif not busy:
                break
            else:
                time.sleep(0.1)
        for part in parts:
            if part.is_warming_up or not part.is_running:
                part.end()
        ready = [part for part in parts if part.process]
        for done, part in enumerate(ready):
            # Up to half of what is left, so that one that hangs leaves time for the others.
            seconds = (start + total_seconds - time.monotonic()) / min(2, len(ready) - done)
            with suppress(subprocess.TimeoutExpired):
                part.process.communicate(b"\n", max(seconds, 0.1))
            part.end()
    finally:
        for part in parts:
            part.end()


class Reporter:
    """A part's own side. What it has reported survives its failure."""

    def __init__(self):
        self.path, self.results = Path(os.environ["BENCHMARK_REPORT"]), {}
        self.start = time.monotonic()

    def report(self, **results):
        self.results |= results
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.results))
        draft.replace(self.path)

    def wait_for_turn(self):
        self.report(warm_up=time.monotonic() - self.start)
        if not sys.stdin.readline():
            sys.exit("The benchmark has ended.")
