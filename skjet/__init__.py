"""Jet tagging for LHC physics as scikit-learn estimators."""

import lazy_loader

import skjet._jets.flat  # registers the canonical array's behaviour  # noqa: F401
from skjet._version import __version__  # noqa: F401

# The public names are in __init__.pyi. They load on first use, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
