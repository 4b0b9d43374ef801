"""Jets to learn and test on."""

from skjet.datasets._pythia import make_jets
from skjet.datasets._sample import load_top_sample

__all__ = ["load_top_sample", "make_jets"]
