"""Each network's parameters, once, and its classifier and regressor."""
