"""Helpers that know nothing of jets."""
