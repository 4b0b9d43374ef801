"""weaver-core checkpoints, the published ones included, as plain data for a classifier."""

from skjet._weaver.published import JETCLASS_CLASSES, PUBLISHED, published_network
from skjet._weaver.sophon import SOPHON_CLASSES

__all__ = ["JETCLASS_CLASSES", "PUBLISHED", "SOPHON_CLASSES", "published_network"]
