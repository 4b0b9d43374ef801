"""
Fine-tuning the published ParticleNet
=====================================

Fine-tune the published ParticleNet on 2,000 jets, against training from scratch.

The first run downloads 1.5 MB of weights.
"""

from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from skjet import JetConstituentFeaturizer, ParticleNetClassifier
from skjet.datasets import load_top_sample
from skjet.metrics import background_rejection
from skjet.pretrained import fetch_pretrained

X, y = load_top_sample(return_X_y=True)
X_train, y_train, X_test, y_test = X[:2000], y[:2000], X[2000:], y[2000:]


def report(name, score):
    rejection = background_rejection(y_test, score, signal_efficiency=0.8)
    print(f"{name:<18} AUC {roc_auc_score(y_test, score):.4f}, rejection at 80% {rejection:.0f}")


published = fetch_pretrained("ParticleNet_kin")
logits = dict(zip(published.classes_, published.decision_function(X_test).T, strict=True))
report("published", logits["Tbqq"] - logits["QCD"])

for name, options in {
    "from scratch": {},
    "frozen backbone": {"pretrained": "ParticleNet_kin", "freeze_backbone": True},
    "fine-tuned": {"pretrained": "ParticleNet_kin"},
}.items():
    net = ParticleNetClassifier(max_epochs=2, random_state=0, **options)
    tagger = make_pipeline(JetConstituentFeaturizer("kin"), net).fit(X_train, y_train)
    report(name, tagger.decision_function(X_test))
