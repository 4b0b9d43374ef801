"""Fitted pipelines as ONNX files, for an experiment's software."""

from skjet.export._cmssw import to_cmssw
from skjet.export._onnx import to_onnx
from skjet.export._quantization import to_int8
from skjet.export._runtime import OnnxTagger

__all__ = ["OnnxTagger", "to_cmssw", "to_int8", "to_onnx"]
