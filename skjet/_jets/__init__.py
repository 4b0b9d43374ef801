"""From whatever a user holds to validated jets."""

from skjet._jets.convert import as_jets, flatten_jets
from skjet._jets.flat import FlatJets

__all__ = ["FlatJets", "as_jets", "flatten_jets"]
