"""Jets to learn and test on."""

from skjet.datasets._public import fetch_jetclass, fetch_quark_gluon, fetch_top_tagging
from skjet.datasets._pythia import make_jets
from skjet.datasets._sample import load_top_sample, top_sample_path

__all__ = [
    "fetch_jetclass",
    "fetch_quark_gluon",
    "fetch_top_tagging",
    "load_top_sample",
    "make_jets",
    "top_sample_path",
]
