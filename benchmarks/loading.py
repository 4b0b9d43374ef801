"""Reading and featurizing JetClass-like files beside weaver-core's loader, and memory in a fit."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import awkward as ak
import numpy as np
import torch
import uproot
import yaml

import skjet
from benchmarks import samples
from benchmarks.timing import hardware, in_new_process, peak_megabytes, print_header, print_row
from skjet._estimators.examples import Given
from skjet._training import data, heap
from skjet.io import open_jets
from skjet.physics.features import FEATURE_SETS, PUBLISHED_SCALING
from skjet.pretrained import JETCLASS_CLASSES
from tests.io.writers import jetclass_columns, write_root

BATCH, FORMATS = 512, ("root", "parquet")
WEAVER_VARIABLES = {
    "mask": "ak.ones_like(part_energy)",
    "pt": "np.hypot(part_px, part_py)",
    "log_pt": "np.log(pt)",
    "log_energy": "np.log(part_energy)",
    "log_pt_rel": "np.log(pt / jet_pt)",
    "log_energy_rel": "np.log(part_energy / jet_energy)",
    "delta_r": "np.hypot(part_deta, part_dphi)",
    "tanh_d0": "np.tanh(part_d0val)",
    "tanh_dz": "np.tanh(part_dzval)",
}


def write_files(folder, n_jets, suffix):
    """A file for each class, with baskets or row groups of 5,000 jets."""
    X, _ = samples.load("top", n_jets // 10)
    X = skjet.JetConstituentFeaturizer(max_particles=None).transform(X)  # by falling pT, too
    points = X.constituents.points
    columns = jetclass_columns(X, "") | {"part_deta": points[..., 0], "part_dphi": points[..., 1]}
    folder.mkdir()
    for name in JETCLASS_CLASSES:
        own, path = columns | {f"label_{name}": np.ones(len(X), "i4")}, folder / f"{name}{suffix}"
        if suffix == ".root":
            write_root(path, own, step=5000, compression=uproot.LZ4(4))
        else:
            ak.to_parquet(ak.Array(own), path, row_group_size=5000, compression="lz4")


def skjet_loader(folder, features, cores, configured):
    """An epoch of shuffled batches, from opening the files on."""
    torch.set_num_threads(cores)
    featurizer, net = skjet.JetConstituentFeaturizer(features), skjet.ParticleNetClassifier()
    config = skjet.WeaverConfig(write_config(folder, features))
    read, featurizer = (
        (config.open_jets, config.transformer()) if configured else (open_jets, featurizer)
    )
    start, seen = time.perf_counter(), 0
    X, y = read(folder / "*")
    X = featurizer.transform(X)
    inputs = net._read(X, "X", net._describe(Given(X, y, np.ones(len(y))), None), {})
    classes, sizes = np.unique(y, return_inverse=True)[1], data.batch_sizes(len(y), BATCH)
    examples = data.Examples(inputs, np.arange(len(y)), classes, np.ones(len(y), "f4"), classes)
    with heap.reusing_memory():
        for window in inputs.shuffled(examples, sizes[None], 0, [0], 0):
            for rows in window.batches():
                seen += len(data.load(window.examples, rows, torch.device("cpu"), False)[0])
    return seen / (time.perf_counter() - start)


def write_config(folder, features):
    """The published features, as a data configuration."""
    stored = {"delta_eta": "part_deta", "delta_phi": "part_dphi"}
    variables = [
        [
            name if name in WEAVER_VARIABLES else stored.get(name, f"part_{name}"),
            *PUBLISHED_SCALING.get(name, [None]),
        ]
        for name in FEATURE_SETS[features]
    ]
    groups = {"points": variables[-2:], "features": variables, "mask": [["mask", None]]}
    config = {
        "new_variables": WEAVER_VARIABLES,
        "preprocess": {"method": "manual"},
        "inputs": {f"pf_{name}": {"length": 128, "vars": group} for name, group in groups.items()},
        "labels": {"type": "simple", "value": [f"label_{name}" for name in JETCLASS_CLASSES]},
    }
    (path := folder.with_suffix(".yaml")).write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def weaver_loader(folder, features, workers, fetch_step):
    from weaver.utils.dataset import SimpleIterDataset

    logging.getLogger("weaver").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    heap._configure(heap._KEEP)  # as skjet has it; the workers inherit it
    path = write_config(folder, features)
    start = time.perf_counter()
    files = {"_": sorted(map(str, folder.iterdir()))}
    dataset = SimpleIterDataset(files, str(path), fetch_step=fetch_step, name="train")
    context = "fork" if workers else None
    loader = torch.utils.data.DataLoader(
        dataset, BATCH, num_workers=workers, multiprocessing_context=context
    )
    seen = sum(len(labels["_label_"]) for _, labels, _ in loader)
    return seen / (time.perf_counter() - start)


def fit_memory(folder):
    from sklearn.pipeline import make_pipeline

    net = skjet.PFNClassifier((16,), head=16, max_epochs=1, verbose=0)
    tagger = make_pipeline(skjet.JetConstituentFeaturizer(), net)
    X, y = open_jets(folder / "*")
    tagger.fit(X, y).predict(X)
    return peak_megabytes()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loading", description=__doc__)
    parser.add_argument("--jets", type=int, default=1_000_000, help="for the speed")
    parser.add_argument("--memory-jets", type=int, nargs="*", default=[200_000, 2_000_000])
    parser.add_argument("--quick", action="store_true", help="20,000 jets, and no memory")
    parser.add_argument("--formats", nargs="*", choices=FORMATS, default=FORMATS)
    parser.add_argument("--features", nargs="+", choices=("kin", "full"), default=("kin", "full"))
    parser.add_argument("--runs", type=int, default=2, help="of skjet, of which the best counts")
    args = parser.parse_args()
    if args.quick:
        args.jets, args.memory_jets, args.runs = 20_000, [], 1
    cores = torch.get_num_threads()
    print(f"{hardware()}; {cores} cores; jets/s\n")
    with tempfile.TemporaryDirectory() as name:
        print_header("Files", "Features", "skjet", "WeaverConfig", "weaver-core", "Ratios")
        for suffix in (f".{name}" for name in args.formats):
            in_new_process(write_files, folder := Path(name, suffix[1:]), args.jets, suffix)
            for features in args.features:
                runs = range(args.runs)
                ours = [
                    max(in_new_process(skjet_loader, folder, features, cores, way) for _ in runs)
                    for way in (False, True)
                ]
                settings = [(cores, 0.125), (cores, 0.5), (0, 0.125)][-1 if args.quick else 0 :]
                theirs = max(in_new_process(weaver_loader, folder, features, *s) for s in settings)
                ratios = ", ".join(f"{rate / theirs:.1f}×" for rate in ours)
                print_row(suffix, features, *(f"{rate:.0f}" for rate in (*ours, theirs)), ratios)
        print()
        print_header("Jets", "Peak memory in fit and predict, MB")
        for n_jets in args.memory_jets:
            in_new_process(write_files, folder := Path(name, str(n_jets)), n_jets, ".root")
            print_row(n_jets, f"{in_new_process(fit_memory, folder):.0f}")


if __name__ == "__main__":
    main()
