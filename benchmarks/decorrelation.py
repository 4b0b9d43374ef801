"""Rejection against mass sculpting for ParticleNet-Lite on top jets: plain, DDT and DisCo."""

import argparse
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import skjet
from benchmarks import samples
from benchmarks.timing import print_header, print_row
from benchmarks.zoo import make_tagger
from skjet import metrics

MISTAG_RATE = 0.1


def measure(model, n_jets, folder):
    model.fit(*samples.load("top", n_jets, folder))
    X, y = samples.load("top", 5000, folder, "test")
    score, mass = model.decision_function(X), skjet.jet_variable(X, "mass")
    value, low, high = metrics.rejection_interval(y, score)
    return (
        f"{metrics.weighted_auc(y, score):.3f}",
        f"{value:.0f} ± {(high - low) / 2:.0f}" if np.isfinite(high) else f"> {low:.0f}",
        f"{metrics.efficiency_at_mistag(y, score, MISTAG_RATE):.2f}",
        f"{metrics.mass_sculpting(y, score, mass, mistag_rate=MISTAG_RATE):.3f}",
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decorrelation", description=__doc__)
    parser.add_argument("data", type=Path, help="folder with top_train and top_test.parquet")
    parser.add_argument("--jets", type=int, default=20_000)
    args = parser.parse_args()
    tagger = make_tagger("ParticleNet-Lite", max_epochs=5, batch_size=256)
    models = {"none": tagger, "DDT": skjet.DDTClassifier(tagger, MISTAG_RATE, random_state=0)}
    models |= {f"DisCo, strength {s}": skjet.DisCoClassifier(tagger, s) for s in (1, 3, 10, 30)}
    rows = Parallel(-1)(delayed(measure)(m, args.jets, args.data) for m in models.values())
    print_header("Decorrelation", "AUC", "Rej50", f"ε_S at ε_B = {MISTAG_RATE}", "JSD there")
    for name, row in zip(models, rows, strict=True):
        print_row(name, *row)


if __name__ == "__main__":
    main()
