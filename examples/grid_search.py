"""
A weighted grid search
======================

Search over ParticleNet's neighbours and widths, ranked by weighted background rejection.
"""

import numpy as np
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from skjet import JetConstituentFeaturizer, ParticleNetLiteClassifier
from skjet.datasets import load_top_sample
from skjet.metrics import make_rejection_scorer

sklearn.set_config(enable_metadata_routing=True)  # weights then reach both training and scoring

X, y = load_top_sample(return_X_y=True)
weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y))  # your generator weights go here

net = ParticleNetLiteClassifier(max_epochs=2, random_state=0)
search = GridSearchCV(
    Pipeline([("features", JetConstituentFeaturizer()), ("net", net)]),
    {"net__k": [4, 7], "net__channels": [(16, 32), (32, 64)]},
    scoring=make_rejection_scorer(signal_efficiency=0.8),
    cv=2,
    n_jobs=-1,
).fit(X, y, sample_weight=weights)

for params, rejection in zip(
    search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True
):
    print(f"{params}: rejection {rejection:.0f}")
