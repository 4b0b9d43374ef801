"""Training and inference through skorch, for any network."""
