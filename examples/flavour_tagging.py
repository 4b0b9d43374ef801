"""
Flavour tagging with GN2 and its auxiliary tasks
================================================

Train a small GN2 on simulated b, c and light jets, with and without the tasks of naming each
track's origin and of finding the vertices. The detector is a toy, so the figures say nothing of a
real one. This needs the ``pythia`` extra, and takes some minutes on one core.
"""

import awkward as ak
import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skjet
from skjet import metrics
from skjet.plotting import VertexDisplay
from skjet.tasks import ParticleLabelTask, VertexTask

X, y = skjet.datasets.make_jets(12_000, "flavour", random_state=1)
X["constituents"] = X.constituents[X.constituents.charge != 0]  # GN2 takes tracks only
X, X_test, y, y_test = X[:8000], X[8000:], y[:8000], y[8000:]

FEATURES = ["log_pt_rel", "delta_eta", "delta_phi", "charge", "isElectron", "isMuon"]
FEATURES += ["arcsinh(d0 / d0err)", "arcsinh(dz / dzerr)", "arcsinh(30 * d0)", "arcsinh(30 * dz)"]
TASKS = {"origin": ParticleLabelTask("origin"), "vertices": VertexTask("vertex", head=(64, 32))}


def train(tasks, seed):
    sizes = {"width": 64, "depth": 2, "heads": 4, "embedding": (64,), "output_width": 64}
    net = skjet.GN2Classifier(**sizes, tasks=tasks, lr=2e-3, max_epochs=10, random_state=seed)
    return make_pipeline(skjet.JetConstituentFeaturizer(FEATURES, 40), net).fit(X, y)


taggers = {
    "flavour alone": [train(None, seed) for seed in range(3)],
    "with both tasks": [train(TASKS, seed) for seed in range(3)],
}

# %%
# What the tasks gain or lose: the median and the spread over three seeds, at 90% b efficiency.
for background in ("c", "light"):
    options = {"signal": "b", "background": background, "signal_efficiency": 0.9}
    report = metrics.tagging_report(taggers, X_test, y_test, **options)
    print(f"b against {background}", metrics.median_and_spread(report)[["auc", "rej90"]], sep="\n")

# %%
# The tasks' own results come for each track, in the order in which the tracks went in.
results, tracks = skjet.predict_tasks(taggers["with both tasks"][0], X_test), X_test.constituents
names = ["primary", "from b", "from b → c", "from c", "other decay"]
print(
    metrics.track_origin_report(
        tracks.origin, results["origin"].label, names=dict(enumerate(names))
    )
)
print(metrics.vertex_finding(tracks.vertex, results["vertices"].vertex))

# %%
# A good case: the first b jet in which three vertices were found. In many, close ones merge.
jet = np.flatnonzero((y_test == "b") & ak.any(results["vertices"].vertex == 2, axis=1))[0]
positions = skjet.JetConstituentFeaturizer(order=None).transform(X_test[jet : jet + 1])
delta_eta, delta_phi = positions.constituents.points[0].to_numpy().T
found = results["vertices"].vertex[jet]
VertexDisplay.from_predictions(tracks.vertex[jet], found, delta_eta, delta_phi)
plt.show()
