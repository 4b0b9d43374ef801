"""Time to accuracy: the papers' recipes against Muon and shorter schedules, over three seeds."""

import argparse
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import skjet
from benchmarks import samples
from benchmarks.timing import print_header, print_row

ADAMW = {"optimizer": "adamw", "schedule": "one_cycle"}
MUON = {"optimizer": "muon", "schedule": "one_cycle"}
RANGER = {"optimizer": "ranger", "schedule": "flat_decay"}
# Classifier, training jets, and each recipe with its epochs. The paper's comes first.
STUDIES = [
    (skjet.ParTClassifier, 3000, [(RANGER, 4), (ADAMW, 2), (MUON, 2)]),
    (skjet.ParticleNetClassifier, 3000, [(ADAMW, 4), (ADAMW, 2), (MUON, 2)]),
    (skjet.ParticleNetLiteClassifier, 20000, [(ADAMW, 4), (ADAMW, 2), (MUON, 2)]),
]


def auc(classifier, n_jets, folder):
    transformers = skjet.JetConstituentFeaturizer(), skjet.PairwiseInteractionEncoder()
    tagger = make_pipeline(*transformers, classifier).fit(*samples.load("top", n_jets, folder))
    X, y = samples.load("top", 3000, folder, "test")
    return roc_auc_score(y, tagger.decision_function(X))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("data", type=Path, help="folder with top_train and top_test.parquet")
    folder = parser.parse_args().data
    runs = [(kind, n, *recipe) for kind, n, recipes in STUDIES for recipe in recipes]
    results = Parallel(-1, return_as="generator")(
        delayed(auc)(kind(max_epochs=epochs, random_state=seed, verbose=0, **recipe), n, folder)
        for kind, n, recipe, epochs in runs
        for seed in range(3)
    )
    print_header("Tagger", "Jets", "Optimiser", "Schedule", "Epochs", "AUC")
    for kind, n, recipe, epochs in runs:
        scores = [next(results) for _ in range(3)]
        spread = f"{np.mean(scores):.4f} ± {np.std(scores, ddof=1):.4f}"
        print_row(kind.__name__.removesuffix("Classifier"), n, *recipe.values(), epochs, spread)


if __name__ == "__main__":
    main()
