"""
From a file to a decorrelated working point
===========================================

Read jets, train on a flat pT spectrum, take the mass dependence out of the score, set working
points on jets that the network has not seen, and check all of it on a test set.
"""

import matplotlib.pyplot as plt
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import skjet
from skjet import plotting
from skjet.datasets import top_sample_path
from skjet.io import read_jets
from skjet.metrics import tagging_report

X, y = read_jets(top_sample_path())  # or your own ROOT, Parquet or HDF5 files
X, X_test, y, y_test = train_test_split(X, y, test_size=1800, stratify=y, random_state=0)
X_train, X_cuts, y_train, y_cuts = train_test_split(
    X, y, test_size=1800, stratify=y, random_state=0
)

net = skjet.ParticleNetLiteClassifier(max_epochs=10, random_state=0)
tagger = skjet.ReweightedClassifier(make_pipeline(skjet.JetConstituentFeaturizer(), net), "pt", 5)
tagger.fit(X_train, y_train)
plotting.TrainingHistoryDisplay.from_estimator(tagger)
plotting.ScoreDistributionDisplay.from_estimator(
    tagger, X_test, y_test, class_names={0: "QCD", 1: "Top"}
)

# %%
# DDT flattens the background's efficiency in mass at one cut, and the working point sets that cut
# in bins of pT. ``FrozenEstimator`` keeps each from refitting what it wraps.
ddt = skjet.DDTClassifier(FrozenEstimator(tagger), mistag_rate=0.2, variables="mass")
ddt.fit(X_cuts, y_cuts)
points = skjet.WorkingPointClassifier(FrozenEstimator(ddt), {"loose": 0.2}, variables="pt", bins=2)
skjet.save(points.fit(X_cuts, y_cuts), "decorrelated.skjet")
print(skjet.load("decorrelated.skjet").passes(X_test).groupby(y_test).mean())

# %%
# The price of an unsculpted mass is rejection, since the mass is much of what tells a top jet.
taggers = {"ParticleNet-Lite": tagger, "With DDT": ddt}
print(tagging_report(taggers, X_test, y_test, signal_efficiency=0.8).round(3).T)
plotting.RejectionCurveDisplay.from_estimator(taggers, X_test, y_test)
plotting.MassSculptingDisplay.from_estimator(taggers, X_test, y_test, mistag_rate=0.2, bins=10)
plotting.EfficiencyDisplay.from_estimator(points, X_test, y_test, variable="mass")
plt.show()
