"""What a fit leaves behind, as plain data that knows no estimator."""
