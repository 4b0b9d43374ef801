import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from tests.classifiers.taggers import make_tagger
from tests.helpers import weights_of


class AfterEachStep(Callback):
    def __init__(self, action):
        self.action = action

    def on_batch_end(self, net, **kwargs):
        self.action()


def in_another_thread(function):
    """Fails, instead of hanging, if the function waits for the calling thread."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(60)
    assert results
    return results[0]


def test_a_fit_and_another_threads_predictions_leave_each_other_alone(X, y):
    served = make_tagger("part").fit(X[:64], y[:64])
    expected, seen = served.predict_proba(X[:20]), []

    def predict():
        seen.append(in_another_thread(lambda: served.predict_proba(X[:20])))

    busy = make_tagger("part", callbacks=[AfterEachStep(predict)]).fit(X[:64], y[:64])
    np.testing.assert_array_equal(seen, [expected] * 3)
    np.testing.assert_array_equal(weights_of(busy[-1]), weights_of(served[-1]))


@pytest.mark.parametrize("name", ["particlenet", "part"])
def test_fits_and_predictions_at_once_equal_those_in_turn(name, X, y):
    def fit(seed):
        return weights_of(make_tagger(name, random_state=seed).fit(X, y)[-1])

    served = make_tagger(name).fit(X, y)
    jobs = [lambda: fit(1), lambda: fit(2), *[lambda: served.predict_proba(X)] * 6]
    expected, state = [job() for job in jobs], torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(lambda job: job(), jobs), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    assert torch.equal(torch.get_rng_state(), state)
