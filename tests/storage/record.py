"""Record a model file and its scores for each tagger and meta-estimator that has none yet."""

import numpy as np

import skjet
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.meta.wrappers import WRAPPERS, make_wrapper
from tests.storage.test_model_file import RELEASED, probe_jets

if __name__ == "__main__":
    X, y = skjet.datasets.load_top_sample(return_X_y=True)
    for name in (*TAGGERS, *WRAPPERS):
        if not (RELEASED / f"{name}.skjet").exists():
            model = make_tagger(name, max_epochs=2) if name in TAGGERS else make_wrapper(name, X, y)
            skjet.save(model.fit(X[:500], y[:500]), RELEASED / f"{name}.skjet")
            np.savetxt(RELEASED / f"{name}.txt", model.decision_function(probe_jets(X)), "%.7f")
