"""
Quickstart
==========

Train the recommended tagger on simulated top and QCD jets, and report its background rejection.
"""

from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from skjet import make_tagger
from skjet.datasets import load_top_sample
from skjet.metrics import background_rejection

X, y = load_top_sample(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)

tagger = make_tagger(random_state=0, verbose=1).fit(X_train, y_train)

score = tagger.decision_function(X_test)
print(f"AUC: {roc_auc_score(y_test, score):.4f}")
for efficiency in (0.5, 0.8):
    rejection = background_rejection(y_test, score, efficiency)
    print(f"QCD rejection at {efficiency:.0%} top efficiency: {rejection:.0f}")
