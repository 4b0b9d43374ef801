"""The scikit-learn estimator around any network, as a classifier and as a regressor."""
