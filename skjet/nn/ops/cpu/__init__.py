"""Faster routes on a CPU, in float32, to what the references compute."""
