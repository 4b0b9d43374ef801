"""Jets and taggers for tests."""

import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from sklearn.pipeline import Pipeline

from skjet import JetConstituentFeaturizer, ParticleNetLiteClassifier, as_jets
from skjet._estimators.examples import Given
from skjet._fitted.inputs import InputSpec
from skjet._jets import flatten_jets
from skjet._jets.schema import Feature
from skjet.physics.pairs import PAIR_SETS

DATA = Path(os.environ.get("SKJET_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs {name} in the folder that SKJET_TEST_DATA names")
    return DATA / name


@contextmanager
def serving(folder):
    """The folder's URL on localhost."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def tiny_tagger(**params):
    defaults = {"k": 4, "channels": (8, 8), "head": 8, "max_epochs": 2, "random_state": 0}
    net = ParticleNetLiteClassifier(**defaults | {"device": "cpu"} | params)
    return Pipeline([("features", JetConstituentFeaturizer(max_particles=24)), ("net", net)])


def counted_rejection(y, score, efficiency, weight=None):
    """1/ε_B from scikit-learn's ROC curve, as if at least the lightest jet passed."""
    weight = np.ones(len(y)) if weight is None else weight
    mistag, kept, _ = roc_curve(y, score, sample_weight=weight, drop_intermediate=False)
    i = np.searchsorted(kept, efficiency - 1e-12)
    passing = np.interp(efficiency, kept[i - 1 : i + 1], mistag[i - 1 : i + 1])
    background = weight[y == 0]
    return 1 / max(passing, background.min() / background.sum())


def flat(column):
    return ak.to_numpy(ak.flatten(column))


def truncated(X, counts):
    """Each jet's first ``counts`` particles."""
    particles = X.constituents[: len(counts)]
    return particles[ak.local_index(particles) < np.asarray(counts)]


def shuffled(particles, seed=0):
    noise = np.random.default_rng(seed).random(ak.sum(ak.num(particles)))
    return particles[ak.argsort(ak.unflatten(noise, ak.num(particles)))]


def randomize(module, seed=0):
    """Move norms and scales off their initial values, at which mistakes in them go unseen."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for x in module.state_dict().values():
            if x.ndim == 1 and x.is_floating_point():
                x += 0.4 * (torch.rand(x.shape, generator=generator) - 0.5)
    return module


def weights_of(estimator):
    state = estimator.module_.state_dict()
    return np.concatenate([x.cpu().numpy().ravel() for x in state.values()])


def inputs_for(estimator, jets):
    """What an unfitted estimator takes of transformed jets, and its description of that."""
    jets = flatten_jets(jets)
    spec = estimator._describe(Given(jets, np.zeros(len(jets)), np.ones(len(jets))), None)
    return estimator._read(jets, "X", spec, {}), spec


def batch_of(classifier, jets, device="cpu"):
    inputs, _ = inputs_for(classifier, jets)
    if getattr(classifier, "input_spec_", None):
        inputs = classifier._inputs_of(flatten_jets(jets))
    return inputs.take(np.arange(len(inputs)), torch.device(device))


def module_of(estimator, n_features=7, n_outputs=2, image=None):
    features = {"constituents": tuple(Feature(str(i)) for i in range(n_features))}
    spec = InputSpec(features, pair_features=PAIR_SETS["pp"], image=image)
    return estimator._build_module(spec, n_outputs)


def count_parameters(module):
    return sum(x.numel() for x in module.parameters())


def with_extras(X):
    """With made-up "vertices", none in some jets, and fields for tasks to predict."""
    X = as_jets(X)
    p = X.constituents
    sv = p[(abs(p.pdgId) == 321) & (p.E > 3)]
    X["sv"] = ak.zip({name: sv[name] for name in ("px", "py", "pz", "E", "charge")})
    X["constituents", "sign"] = p.charge + 1
    X["constituents", "group"] = ak.where(p.charge == 0, -1, (p.charge + 1) // 2)
    X["size"] = ak.num(p) * 1.0
    return X
