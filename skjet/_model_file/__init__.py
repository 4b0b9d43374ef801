"""Fitted estimators in a file that later versions open."""

from skjet._model_file.estimators import load, save

__all__ = ["load", "save"]
