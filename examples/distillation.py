"""
A small, fast tagger by distillation
====================================

Teach ParticleNet-Lite with the published ParticleNet, export it, and compare its rejection and its
latency with those of Lite trained alone. The first run downloads 1.5 MB of weights.
"""

import time

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skjet
from skjet.datasets import load_top_sample
from skjet.export import OnnxTagger, to_onnx
from skjet.metrics import compare_rejections, tagging_report
from skjet.pretrained import fetch_pretrained

X, y = load_top_sample(return_X_y=True)
y = np.array(["QCD", "Tbqq"])[y]  # the teacher's names; teacher_classes= would map others
X_train, y_train, X_test, y_test = X[:3000], y[:3000], X[3000:], y[3000:]

teacher = fetch_pretrained("ParticleNet_kin")
lite = make_pipeline(
    skjet.JetConstituentFeaturizer(), skjet.ParticleNetLiteClassifier(random_state=0)
)
taggers = {
    "ParticleNet": teacher,
    "Lite alone": clone(lite).fit(X_train, y_train),
    "Lite distilled": skjet.DistilledClassifier(lite, teacher).fit(X_train, y_train),
}


def milliseconds_per_jet(tagger):
    """In ONNX Runtime, one jet at a time on one thread, featurizing included."""
    to_onnx(tagger, "tagger.onnx")
    exported = OnnxTagger("tagger.onnx")
    jets = [exported.feeds(X_test[i : i + 1]) for i in range(300)]
    start = time.perf_counter()
    for feeds in jets:
        exported.session_.run(None, feeds)
    return 1e3 * (time.perf_counter() - start) / len(jets)


report = tagging_report(taggers, X_test, y_test, signal_efficiency=0.8)
report["ms_per_jet"] = [milliseconds_per_jet(tagger) for tagger in taggers.values()]
print(report[["auc", "rej80", "rej80_error", "ms_per_jet"]].round(4))

# %%
# On the same jets, a paired comparison is sharper than the two uncertainties suggest.
scores = [taggers[name].decision_function(X_test) for name in ("Lite distilled", "Lite alone")]
ratio, low, high, _ = compare_rejections(y_test, *scores, 0.8, signal="Tbqq")
print(f"Distilled over alone: {ratio:.2f} ({low:.2f} to {high:.2f})")
