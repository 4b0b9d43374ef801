"""weaver-core's data configurations and CMSSW's ``preprocess.json``, read as data."""

from skjet._configuration.config import WeaverConfig
from skjet._configuration.preprocess_json import preprocess_json

__all__ = ["WeaverConfig", "preprocess_json"]
