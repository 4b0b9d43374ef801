"""What each optional feature costs, around a network so small that little else takes time."""

import tempfile
from pathlib import Path

import awkward as ak
from sklearn.pipeline import make_pipeline
from torch import nn

import skjet
from benchmarks.timing import best_seconds, print_header, print_row
from skjet.augment import ParticleDropout, Reflection, Rotation, Smearing
from skjet.tasks import ParticleLabelTask, RegressionTask

FEATURES = ("none", "collections", "expressions", "tasks", "augmentation", "module", "observables")
_WIDTH, _FEW, _EXPORTED_JETS = 32, 256, 500


class SummedEmbedding(nn.Module):
    """The PFN of the other rows, as a user writes it: on padded tensors."""

    def __init__(self, n_features):
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(n_features, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
        )

    def forward(self, features, mask):
        return (self.embed(features) * mask[..., None]).sum(dim=1)


def tagger_with(feature):
    options = {"head": _WIDTH, "max_epochs": 1, "batch_size": 256, "optimizer": "adamw"}
    options |= {"augment": None, "device": "cpu", "verbose": 0, "random_state": 0}
    steps = [skjet.JetConstituentFeaturizer()]
    if feature == "collections":
        steps.append(skjet.JetConstituentFeaturizer(max_particles=8, collection="sv"))
    elif feature == "expressions":
        own = [("kt", "log(pt * delta_r + 1e-3)"), ("hard_track", "(pt > 5) & (charge != 0)")]
        steps = [skjet.JetConstituentFeaturizer(["kin", *own])]
    elif feature == "tasks":
        sign = ParticleLabelTask("charge + 1", head=_WIDTH)
        options["tasks"] = {"size": RegressionTask("size", head=_WIDTH), "sign": sign}
    elif feature == "augmentation":
        options["augment"] = [Rotation(), Reflection(), ParticleDropout(), Smearing()]
    elif feature == "observables":
        steps.insert(0, skjet.JetObservableEncoder())
    if feature == "module":
        return make_pipeline(*steps, skjet.ModuleClassifier(SummedEmbedding, **options))
    return make_pipeline(*steps, skjet.PFNClassifier((_WIDTH, _WIDTH), **options))


def with_extras(X):
    """Kaons stand in for vertices."""
    p = X.constituents
    sv = ak.to_packed(p[abs(p.pdgId) == 321][["px", "py", "pz", "E"]])
    return skjet.as_jets(ak.Array({"constituents": p, "sv": sv, "size": ak.num(p) * 1.0}))


def time_feature(feature, X, y, files, onnx_path):
    tagger, one = tagger_with(feature), X[:1]

    def predict(jets):
        return skjet.predict_tasks(tagger, jets) if feature == "tasks" else tagger.predict(jets)

    cells = [f"{1e3 * best_seconds(lambda: tagger.fit(X[:_FEW], y[:_FEW])):.0f}"]
    cells += [f"{len(y) / best_seconds(lambda x=x: tagger.fit(x, y), 1):.0f}" for x in (X, files)]
    cells.append(f"{1e3 * best_seconds(lambda: predict(one), 10):.1f}")
    cells += [f"{len(y) / best_seconds(lambda x=x: predict(x), 1):.0f}" for x in (X, files)]
    if onnx_path is None:
        return [*cells, "–", "–", "–"]
    cells.append(f"{best_seconds(lambda: skjet.export.to_onnx(tagger, onnx_path), 1):.0f}")
    exported, some = skjet.export.OnnxTagger(onnx_path), X[:_EXPORTED_JETS]
    feeds = exported.feeds(one)
    cells.append(f"{1e3 * best_seconds(lambda: exported.session_.run(None, feeds), 50):.2f}")
    run = exported.predict_tasks if feature == "tasks" else exported.predict
    return [*cells, f"{len(some) / best_seconds(lambda: run(some), 1):.0f}"]


def time_features(features, X, y, onnx=True):
    print_header(
        "Feature",
        *(f"Fit {_FEW} jets, ms", "Fit, jets/s", "on files"),
        *("Predict 1 jet, ms", "Predict, jets/s", "on files"),
        *("Export, s", "ONNX 1 jet, ms", "OnnxTagger, jets/s"),
    )
    X = with_extras(X)
    with tempfile.TemporaryDirectory() as name:
        ak.to_parquet(X, path := Path(name, "jets.parquet"), row_group_size=5000, compression="lz4")
        files, _ = skjet.io.open_jets(path, buffer_size=min(32_768, len(y) * 4 // 5))
        for feature in features:
            onnx_path = Path(name, "model.onnx") if onnx else None
            print_row(feature, *time_feature(feature, X, y, files, onnx_path))
