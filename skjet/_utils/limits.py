"""Limits of size that several parts share."""

PARTICLE_BITS = 12  # sorts pack a particle's index within its jet into this many bits
MAX_PARTICLES = 1 << PARTICLE_BITS
MAX_VALUES = 1 << 31  # in an array that is built whole: 8 GiB of float32
