"""Every meta-estimator around a tiny tagger."""

import skjet
from tests.helpers import tiny_tagger

WRAPPERS = {
    "reweighted": lambda net, teacher: skjet.ReweightedClassifier(net, ["pt", "abs_eta"], 2),
    "working_points": lambda net, teacher: skjet.WorkingPointClassifier(
        net, {"loose": 0.3}, signal_efficiency=0.5, variables="pt", bins=2, random_state=0
    ),
    "ddt": lambda net, teacher: skjet.DDTClassifier(
        net, 0.4, bins=(2, 2), holdout=0.5, random_state=0
    ),
    "disco": lambda net, teacher: skjet.DisCoClassifier(net),
    "distilled": lambda net, teacher: skjet.DistilledClassifier(net, teacher),
}


def make_wrapper(name, X, y):
    return WRAPPERS[name](tiny_tagger(), tiny_tagger(max_epochs=1).fit(X[:64], y[:64]))
