"""The collection whose entries are the splittings of a jet, each with the place of its parent."""

from dataclasses import replace

import numpy as np

from skjet._jets.flat import Collection, offsets_from, ranges

#: The name of the collection.
TREE = "lund"


def check_links(tree: Collection) -> None:
    """Parents are places in the jet, so they mean something else after a cut or a sort."""
    place, parent = ranges(np.zeros_like(tree.counts), tree.counts), tree.fields["parent"]
    has_moved = tree.fields.get("node", place) != place  # a stream may leave this field unread
    tree.reject(
        has_moved | (parent >= place) | ((parent < 0) & (place > 0)),
        f"Nodes of {TREE!r} have been removed or reordered, which breaks the tree,",
        "Cut with LundTreeEncoder(kt_min=..., delta_min=...) instead.",
    )


def with_roots(tree: Collection) -> Collection:
    """With one node of zeros in each jet that has none."""
    if not len(bare := np.flatnonzero(tree.counts == 0)):
        return tree
    fields = {name: np.insert(x, tree.offsets[bare], 0, axis=0) for name, x in tree.fields.items()}
    return replace(tree, offsets=offsets_from(tree.counts.clip(min=1)), fields=fields)
