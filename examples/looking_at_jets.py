"""
Looking at jets
===============

Mean images, and the links that ParticleNet and Particle Transformer draw within one top jet.
"""

import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

import skjet
from skjet.datasets import load_top_sample
from skjet.plotting import JetDisplay, JetImageDisplay, LundPlaneDisplay

X, y = load_top_sample(return_X_y=True)
aligned = skjet.JetImager(40, center=True, rotate=True, flip=True)
JetImageDisplay.from_predictions(X, y, imager=aligned, class_names={0: "QCD", 1: "Top"})

# %%
# In the primary Lund plane, a top quark's decay is a spot of hard splittings at wide angles.
LundPlaneDisplay.from_predictions(X, y, class_names={0: "QCD", 1: "Top"})

# %%
# ParticleNet's first block links neighbours in angle; later blocks use learned features.
transformers = skjet.JetConstituentFeaturizer(), skjet.PairwiseInteractionEncoder()
networks = {
    "ParticleNet-Lite: neighbours": skjet.ParticleNetLiteClassifier(),
    "A small ParT: attention": skjet.ParTClassifier(32, 2, 4, (16, 16)),
}
_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (title, net) in zip(axes, networks.items(), strict=True):
    tagger = make_pipeline(*transformers, net.set_params(max_epochs=2, random_state=0))
    JetDisplay.from_estimator(tagger.fit(X[:2000], y[:2000]), X[y == 1], -1, block=0, ax=ax)
    ax.set_title(title)
plt.show()
