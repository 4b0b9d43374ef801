"""
Reproducing the papers
======================

Train a tagger on a public data set with its paper's recipe, and print its figures beside the
published ones. It downloads the data, and runs unchanged under ``torchrun``::

    python examples/reproduce_papers.py top ParticleNet
    python examples/reproduce_papers.py jetclass ParT --jets 2000000 --checkpoints runs
"""

import argparse

import pandas as pd
from sklearn.pipeline import make_pipeline

import skjet
from skjet import datasets
from skjet.metrics import tagging_report

FETCH = {
    "top": datasets.fetch_top_tagging,
    "qg": datasets.fetch_quark_gluon,
    "jetclass": datasets.fetch_jetclass,
}
FEATURES = {"top": "kin", "qg": "kinpid", "jetclass": "full"}
TYPES = ["charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon"]
# Accuracy, AUC, Rej50 and Rej30, from each tagger's paper and from arXiv:2202.03772.
PUBLISHED = {
    "top": {
        "ResNeXt-50": (0.936, 0.9837, 302, 1147),
        "P-CNN": (0.930, 0.9803, 201, 759),
        "PFN": (0.932, 0.9819, 247, 888),
        "ParticleNet-Lite": (0.937, 0.9844, 325, 1262),
        "ParticleNet": (0.940, 0.9858, 397, 1615),
        "PCT": (0.940, 0.9855, 392, 1533),
        "LGN": (0.929, 0.964, 124, 435),
        "ParT": (0.940, 0.9858, 413, 1602),
        "ParT-fine-tuned": (0.944, 0.9877, 691, 2766),
        "LorentzNet": (0.942, 0.9868, 498, 2195),
        "JEDI-net": (0.930, 0.9807, None, 775),
        "EGNN": (0.922, 0.9760, 148, 540),
        "PELICAN": (None, None, None, 2250),  # arXiv:2307.16506, with batch norms
        "rPCN": (None, 0.9845, 364, 1642),
    },
    "qg": {
        "ResNeXt-50": (0.821, 0.8960, 30.9, 80.8),
        "P-CNN": (0.827, 0.9002, 34.7, 91.0),
        "PFN": (None, 0.9005, 34.7),
        "ParticleNet-Lite": (0.835, 0.9079, 37.1, 94.5),
        "ParticleNet": (0.840, 0.9116, 39.8, 98.6),
        "PCT": (0.841, 0.9140, 43.2, 118.0),
        "ABCNet": (0.840, 0.9126, 42.6, 118.4),
        "LGN": (0.803, 0.8324, 16.0, 44.3),
        "ParT": (0.840, 0.9121, 41.3, 101.2),
        "ParT-fine-tuned": (0.843, 0.9151, 42.4, 107.9),
        "LorentzNet": (0.844, 0.9156, 42.4, 110.2),
        "EGNN": (0.803, 0.8806, 26.3, 76.6),
        "rPCN": (None, 0.9081, 38.6),
    },
    "jetclass": {
        "P-CNN": (0.809,),
        "PFN": (0.772,),
        "ParticleNet": (0.844,),
        "ParT": (0.861,),
        "ParT-plain": (0.849,),
        "L-GATr-slim": (0.860,),
    },
}
RANGER = {"optimizer": "ranger", "schedule": "flat_decay"}
# What differs on JetClass, whose million steps of 512 jets are five epochs.
JETCLASS_RECIPE = RANGER | {"max_epochs": 5, "weight_decay": 0.0}
JETCLASS = {
    "ParT": JETCLASS_RECIPE,
    "ParT-plain": JETCLASS_RECIPE,
    "ParticleNet": JETCLASS_RECIPE | {"lr": 1e-2, "batch_size": 512},
    "P-CNN": JETCLASS_RECIPE | {"lr": 2e-2, "batch_size": 4096, "length": 128},
    "PFN": JETCLASS_RECIPE
    | {"lr": 2e-2, "batch_size": 4096, "channels": (128,) * 3, "head": (128,) * 3},
}


def taggers(dataset):
    """The steps of each tagger. Whatever is not set here is the paper's by default."""
    features = skjet.JetConstituentFeaturizer(FEATURES[dataset])
    pairs = skjet.PairwiseInteractionEncoder()
    types = [] if dataset == "top" else [skjet.JetConstituentFeaturizer(TYPES, None)]
    tuning = {"pretrained": f"ParT_{FEATURES[dataset]}", "schedule": "constant"}
    return {
        "EFN": [skjet.EFNClassifier()],
        "PFN": [features, skjet.PFNClassifier()],
        "P-CNN": [features, skjet.PCNNClassifier()],
        "ResNeXt-50": [skjet.JetImager(), skjet.ResNeXtClassifier()],
        "ParticleNet-Lite": [features, skjet.ParticleNetLiteClassifier()],
        "ParticleNet": [features, skjet.ParticleNetClassifier()],
        "PCT": [features, skjet.PCTClassifier()],
        "ABCNet": [features, skjet.ABCNetClassifier()],
        "ParticleNeXt": [features, pairs, skjet.ParticleNeXtClassifier()],
        "LGN": [*types, skjet.LGNClassifier()],
        "ParT": [features, pairs, skjet.ParTClassifier()],
        "ParT-plain": [features, skjet.ParTClassifier(pair_channels=None)],
        "ParT-fine-tuned": [features, pairs, skjet.ParTClassifier(**tuning)],
        "LorentzNet": [*types, skjet.LorentzNetClassifier()],
        "JEDI-net": [features, skjet.JEDINetClassifier()],
        "EGNN": [*types, skjet.EGNNClassifier()],
        "PELICAN": [*types, skjet.PELICANClassifier(132, 78)],
        "L-GATr-slim": [features, skjet.LGATrSlimClassifier()],
        # Its paper's figures are on a sample of its own.
        "LundNet": [skjet.LundTreeEncoder(), skjet.LundNetClassifier()],
        "rPCN": [*types, skjet.RPCNClassifier()],
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description="Train with a paper's recipe on a public set.")
    parser.add_argument("dataset", choices=FETCH)
    parser.add_argument("tagger", choices=taggers("top"))
    parser.add_argument("--jets", type=int, help="of the training set; by default all")
    parser.add_argument("--test-jets", type=int, help="of the validation and of the test set")
    parser.add_argument("--epochs", type=int, help="instead of the paper's")
    parser.add_argument("--checkpoints", help="a folder to resume from")
    parser.add_argument("--save", help="a path for the trained model")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)

    sizes = {"train": args.jets, "val": args.test_jets, "test": args.test_jets}
    train, (X_val, y_val), test = (
        FETCH[args.dataset](split, n_jets=n, in_memory=False, return_X_y=True)
        for split, n in sizes.items()
    )
    *transformers, net = taggers(args.dataset)[args.tagger]
    net.set_params(recipe="paper", random_state=args.seed, checkpoint_dir=args.checkpoints)
    if args.dataset == "jetclass":
        net.set_params(**JETCLASS.get(args.tagger, {"max_epochs": 5}))
    if args.epochs:
        net.set_params(max_epochs=args.epochs)
    tagger = make_pipeline(*transformers, net)
    for transformer in transformers:
        X_val = transformer.transform(X_val)
    name = tagger.steps[-1][0]
    tagger.fit(*train, **{f"{name}__X_val": X_val, f"{name}__y_val": y_val})
    if args.save:
        skjet.save(tagger, args.save)

    table = pd.DataFrame({"skjet": tagging_report(tagger, *test).iloc[0]})
    figures = PUBLISHED[args.dataset].get(args.tagger, ())
    table["published"] = pd.Series(
        dict(zip(("accuracy", "auc", "rej50", "rej30"), figures, strict=False)), dtype=float
    )
    print(f"{args.tagger} on {len(train[1]):,} jets for {len(net.history_)} epochs")
    print(table.to_string(float_format="{:.4f}".format, na_rep="–"))
    if args.jets or args.epochs:
        print("This was not the full training, so the published figures are not expected.")


if __name__ == "__main__":
    main()
