import logging
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from skjet.export import to_onnx
from tests.classifiers.taggers import make_tagger


def test_other_threads_log_warn_and_predict_during_an_export(
    X, y, tmp_path, caplog, recwarn, monkeypatch
):
    tagger, export, scores = make_tagger("part").fit(X, y), torch.onnx.export, []

    def speak(name):
        logging.getLogger("analysis").warning(name)
        warnings.warn(name, stacklevel=1)

    def export_among_others(*args, **kwargs):
        speak("exporter")
        pool.submit(speak, "other").result()
        return export(*args, **kwargs)

    def predict_while_traced(*_):
        scores.append(pool.submit(served.predict_proba, X).result(60))

    served = make_tagger("part").fit(X, y)
    expected = served.predict_proba(X)
    tagger[-1].module_.output.register_forward_hook(predict_while_traced)
    monkeypatch.setattr(torch.onnx, "export", export_among_others)
    with ThreadPoolExecutor(1) as pool:
        to_onnx(tagger, tmp_path / "model.onnx")
    speak("later")
    assert caplog.messages == [str(x.message) for x in recwarn] == ["other", "later"]
    assert scores
    np.testing.assert_allclose(scores, [expected] * len(scores), atol=1e-5)


SCRIPT = """
import logging, sys, threading
from skjet.datasets import load_top_sample
from skjet.export import to_int8
from skjet.export._quiet import quiet
from tests.classifiers.taggers import make_tagger

X, y = (values[:96] for values in load_top_sample(return_X_y=True))
to_int8(make_tagger("pcnn", channels=(16,)).fit(X, y), sys.argv[1], X, y, max_auc_loss=1)
with quiet():
    other = threading.Thread(target=logging.getLogger("analysis").warning, args=["heard"])
    other.start()
    other.join()
logging.basicConfig(format="configured: %(message)s")
logging.warning("heard")
"""


def test_an_export_prints_nothing_and_leaves_logging_unconfigured(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "model.onnx"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.stderr.splitlines() == ["heard", "configured: heard"]
