"""Networks on packed jets, in plain torch."""
