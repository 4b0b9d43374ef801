"""The memory check of networks on all edges, whose CPU routes keep less for the gradient."""

from torch import Tensor

from skjet.nn.memory import check_pairs_fit
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.packing import Packing


def check_edges_fit(
    packing: Packing, weight: Tensor, network: str, *, kept: int, kept_by_cpu_routes: int
) -> None:
    """The counts are the least values for each edge, if the network's ``weight`` is learned."""
    if weight.requires_grad:
        per_edge = kept_by_cpu_routes if routes_apply(weight) else kept
        check_pairs_fit(packing, 2 * per_edge, network)  # a pair is two edges
