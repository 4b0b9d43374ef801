"""A model as the two files that CMSSW's stock producer of jet tags loads."""

from skjet.export._cmssw.writing import to_cmssw

__all__ = ["to_cmssw"]
