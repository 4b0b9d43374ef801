"""``python -m benchmarks.cuda`` must work the first time that it meets a GPU."""

import sys
from pathlib import Path

from benchmarks import cuda
from benchmarks.turns import Part, run_in_turns

ROOT = Path(__file__).parents[1]
WITHOUT_READERS = """
import runpy, sys
sys.modules.update(uproot=None, h5py=None, pyarrow=None)
import benchmarks.cuda, benchmarks.peers, tests.conftest
runpy.run_module("benchmarks.cuda_parts", run_name="__main__")
"""


def test_a_part_that_fails_or_hangs_costs_only_its_own_results(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    start = "import time; from benchmarks.turns import Reporter; r = Reporter(); "
    programs = {
        "crashes": "raise ValueError('no luck')",
        "crashes_later": "r.wait_for_turn(); r.report(speed=1); raise SystemExit('too late')",
        "hangs": "time.sleep(600)",
        "works": "r.wait_for_turn(); r.report(speed=2)",
    }
    parts = [
        Part(n, [sys.executable, "-c", start + code], tmp_path) for n, code in programs.items()
    ]
    run_in_turns(parts, at_once=4, warm_up_seconds=4, total_seconds=60)
    assert [(part.results.get("speed"), part.problem) for part in parts] == [
        (None, "exit 1: ValueError: no luck"),
        (1, "exit 1: too late"),
        (None, "ran out of time"),
        (2, None),
    ]


def test_a_rehearsal_without_readers_of_files_fills_the_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    model = "L-GATr-slim"
    peer = "from benchmarks.turns import Reporter; Reporter().report(warm_up=1, training=1e-3)"
    programs = {"skjet": WITHOUT_READERS, "peer_training": peer, "peer_inference": "exit('lost')"}
    parts = {
        (model, kind): Part(kind, [sys.executable, "-c", code, kind, model, "cpu"], tmp_path)
        for kind, code in programs.items()
    }
    log = "a.py::good PASSED  [ 50%]\na.py::bad[x] FAILED [100%]"
    tests = Part("tests", [sys.executable, "-c", f"print({log!r})"], tmp_path)
    run_in_turns([tests, *parts.values()], 4, 300, 600)
    assert parts[model, "skjet"].problem is None
    cuda.print_table(tests, parts, [model])
    rows = {row[2]: row[3:] for row in (x.split(" | ") for x in _lines(capsys)) if len(row) > 3}
    assert rows["tests"][0] == "1 passed, 1 failed. a.py::bad[x]"
    assert float(rows["training, jets/s"][2]) > 1
    assert rows["inference, jets/s"][1:3] == ["–", "–"]
    assert "%" in rows["training profile"][0]
    assert rows["augmentation"][0] == "Rotation, Reflection"
    assert rows["FAILED: peer_inference"][0] == "exit 1: lost"


def _lines(capsys):
    return [" " + line for line in capsys.readouterr().out.splitlines()]
