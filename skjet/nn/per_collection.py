"""A module for each collection of a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from torch import Tensor, nn

from skjet.nn.batch import CollectionBatch, JetBatch
from skjet.nn.layers import BatchNorm, Linear

#: The number of features of the one collection, or of each by name, in the batch's order.
FeatureCounts = int | Mapping[str, int]


def by_collection(n_features: FeatureCounts) -> dict[str, int]:
    counts = dict(n_features) if isinstance(n_features, Mapping) else {"constituents": n_features}
    if not counts:
        raise ValueError("n_features must name at least one collection.")
    return counts


def check_collections(names: Sequence[str], batch: JetBatch) -> None:
    """A network for one collection takes it by any name."""
    found = list(batch.collections)
    if found != list(names) and not len(found) == len(names) == 1:
        raise ValueError(
            f"The network was built for the collections {list(names)}, but the batch has {found}."
        )


class PerCollection(nn.ModuleList):
    """An embedding for each collection, from a batch to ``(particles, width)`` of all of them.

    Parameters
    ----------
    n_features : int or mapping from str to int
        Of the one collection, or of each by name, in the batch's order.
    build : callable
        From a number of features to a module on ``(particles, features)``. All must give the
        same width.
    """

    def __init__(self, n_features: FeatureCounts, build: Callable[[int], nn.Module]) -> None:
        counts = by_collection(n_features)
        super().__init__([build(n) for n in counts.values()])
        self.names = list(counts)

    def forward(self, batch: JetBatch) -> Tensor:
        """Each collection's ``"features"`` through its module, joined as ``batch.packing`` is."""
        return embed_features(self, batch)


def one_or_each(n_features: FeatureCounts, build: Callable[[int], nn.Module]) -> nn.Module:
    """The bare module for one collection, so that its weights' names have no index."""
    counts = list(by_collection(n_features).values())
    return build(counts[0]) if len(counts) == 1 else PerCollection(n_features, build)


def linear_embedding(n_features: FeatureCounts, width: int) -> nn.Module:
    """A batch norm and a linear layer for each collection, for :func:`embed_features`."""
    return one_or_each(
        n_features, lambda n: nn.Sequential(BatchNorm(n), Linear(n, width, bias=False))
    )


def embedding_if_several(n_features: FeatureCounts, width: int = 32) -> tuple[nn.Module, int]:
    """One collection's features as they are, or :func:`linear_embedding`; and their width."""
    first, *others = by_collection(n_features).values()
    return (linear_embedding(n_features, width), width) if others else (nn.Identity(), first)


def paired(module: nn.Module, batch: JetBatch) -> Iterator[tuple[nn.Module, CollectionBatch]]:
    """The modules of :func:`one_or_each`, each with its collection."""
    names, modules = ["constituents"], [module]
    if isinstance(module, PerCollection):
        names, modules = module.names, list(module)
    check_collections(names, batch)
    return zip(modules, batch.collections.values(), strict=True)


def embed_features(module: nn.Module, batch: JetBatch) -> Tensor:
    return batch.join([own(collection["features"]) for own, collection in paired(module, batch)])
