"""b tagging and pT regression on a DeepJet ntuple: ``python -m benchmarks.deepjet FILE``.

It trains on the first 5,000 jets and tests on the others, with three seeds.
"""

import argparse

import numpy as np
from sklearn.pipeline import make_pipeline

import skjet
from skjet import metrics
from skjet.io import read_jets

N_TRAINING, SEEDS = 5000, range(3)
TRACKS = ["log(pt)", "etarel", "phirel", "dxy", "dz", "VTX_ass", "puppiw", "isMuon", "isElectron"]
NEUTRALS = ["log(pt)", "etarel", "phirel", "isPhoton"]
VERTICES = ["log(pt)", "mass", "ntracks", "log(d3d / d3derr)", "log(d3d)", "costhetasvpv"]
NETWORK = {"width": 64, "depth": 2, "heads": 4, "embedding": (64,), "output_width": 64}


def pipeline(net, vertices=True):
    steps = [
        skjet.JetConstituentFeaturizer(TRACKS),
        skjet.JetConstituentFeaturizer(NEUTRALS, collection="neutrals"),
        skjet.JetConstituentFeaturizer(VERTICES, collection="sv"),
    ]
    return make_pipeline(*steps[: 2 + vertices], net)


def show(name, values):
    print(f"| {name} | {np.mean(values):.3f} | {min(values):.3f}–{max(values):.3f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    X, y = read_jets(
        parser.parse_args().file,
        "Cpfcan",
        other_collections={"neutrals": "Npfcan", "sv": "sv"},
        label=["isB", "isC", "isUDS", "isG"],
        keep=["Cpfcan_*", "Npfcan_*", "sv_*", "gen_pt"],
    )
    train, test = slice(N_TRAINING), slice(N_TRAINING, None)
    auc = metrics.make_auc_scorer(signal="isB")
    print("| Figure | Mean | Range |\n|---|---|---|")
    for vertices in (True, False):
        nets = [skjet.GN2Classifier(**NETWORK, random_state=seed) for seed in SEEDS]
        taggers = [pipeline(net, vertices).fit(X[train], y[train]) for net in nets]
        name = f"AUC of b against the rest, {'with' if vertices else 'without'} vertices"
        show(name, [auc(tagger, X[test], y[test]) for tagger in taggers])

    ratio = (X.gen_pt / X.jet_pt).to_numpy()
    resolutions, coverages = [], []
    for seed in SEEDS:
        net = skjet.GN2Regressor(**NETWORK, quantiles=(0.16, 0.84), random_state=seed)
        regressor = pipeline(net).fit(X[train], ratio[train])
        resolutions.append(metrics.resolution(ratio[test], regressor.predict(X[test])))
        low, high = skjet.predict_quantiles(regressor, X[test]).T
        coverages.append(metrics.interval_coverage(ratio[test], low, high))
    show("pT resolution, uncorrected", [metrics.resolution(ratio[test], 1)])
    show("pT resolution, regressed", resolutions)
    error = (coverages[0].high - coverages[0].low) / 2
    show(f"Share inside the 16–84% interval (±{error:.3f})", [c.value for c in coverages])


if __name__ == "__main__":
    main()
