"""Python values in one file of safetensors and JSON. Saved models and checkpoints build on it."""
