"""Record a model file and its scores for each tagger that has none yet."""

import numpy as np

import skjet
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.storage.test_model_file import RELEASED, probe_jets

if __name__ == "__main__":
    X, y = skjet.datasets.load_top_sample(return_X_y=True)
    for name in TAGGERS:
        if not (RELEASED / f"{name}.skjet").exists():
            tagger = make_tagger(name, max_epochs=2).fit(X[:500], y[:500])
            skjet.save(tagger, RELEASED / f"{name}.skjet")
            np.savetxt(RELEASED / f"{name}.txt", tagger.decision_function(probe_jets(X)), "%.7f")
