"""Faster routes on a CPU to what the plain modules compute."""
