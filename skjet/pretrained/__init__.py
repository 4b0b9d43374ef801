"""Published weights and weaver-core checkpoints as fitted pipelines."""

from skjet._weaver import JETCLASS_CLASSES, PUBLISHED, SOPHON_CLASSES
from skjet.pretrained._fetch import fetch_pretrained
from skjet.pretrained._weaver import from_weaver

__all__ = ["JETCLASS_CLASSES", "PUBLISHED", "SOPHON_CLASSES", "fetch_pretrained", "from_weaver"]
