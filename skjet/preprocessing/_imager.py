"""Jet images."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse

from skjet._jets import FlatJets
from skjet._jets.flat import Collection
from skjet._jets.schema import Image
from skjet._utils.limits import MAX_VALUES
from skjet._utils.sklearn_private import Interval, StrOptions
from skjet.nn import ops
from skjet.nn.packing import Packing
from skjet.physics import images
from skjet.physics.features import MissingFieldError, Particles
from skjet.preprocessing._base import AxisTransformer, require_momenta
from skjet.preprocessing._selection import Rule, Selection, add_fields


@dataclass(repr=False, eq=False)
class JetImager(AxisTransformer):
    """Turn jets into images in (Δη, Δφ) around the jet axis.

    By default each particle only notes its pixel, and :class:`ResNeXtClassifier` paints one batch
    at a time. Rows run along Δη·sign(η_jet), columns along Δφ.

    Parameters
    ----------
    size : int, default=64
        Pixels along each side, at most 1024.
    extent : float, default=1.6
        Length of each side. Particles outside are left out.
    normalization : {"jet_pt", "sum"} or None, default="jet_pt"
        Divide pT by the jet's, by the sum inside the image, or leave it in GeV.
    channels : sequence of str, default=("pt",)
        Among ``pt, charged_pt, neutral_pt, multiplicity, charged_multiplicity``.
    center, rotate, flip : bool, default=False
        Centre on the pT-weighted centroid; turn the principal axis along the rows; mirror so that
        the harder half has positive coordinates.
    output : {"jets", "dense", "flat", "csr"}, default="jets"
        Jets with their pixels; an array ``(jets, channels, size, size)``; that array with one row
        for each jet; or those rows as a sparse matrix. Arrays over 8 GiB are refused.
    jet_axis : {"auto", "constituents"}, default="auto"
        As in :class:`JetConstituentFeaturizer`.

    Examples
    --------
    >>> from skjet import JetImager
    >>> from skjet.datasets import load_top_sample
    >>> JetImager(size=16, output="flat").fit_transform(load_top_sample().data[:5]).shape
    (5, 256)
    """

    size: int = 64
    extent: float = 1.6
    _: KW_ONLY
    normalization: str | None = "jet_pt"
    channels: Sequence[str] = ("pt",)
    center: bool = False
    rotate: bool = False
    flip: bool = False
    output: str = "jets"
    jet_axis: str = "auto"

    _parameter_constraints: ClassVar[dict] = {
        "size": [Interval(Integral, 1, 1024, closed="both")],
        "extent": [Interval(Real, 0, None, closed="neither")],
        "normalization": [StrOptions({"jet_pt", "sum"}), None],
        "channels": [list, tuple],
        "center": ["boolean"],
        "rotate": ["boolean"],
        "flip": ["boolean"],
        "output": [StrOptions({"jets", "dense", "flat", "csr"})],
        "jet_axis": [StrOptions({"auto", "constituents"})],
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """``<channel>_<row>_<column>`` for the columns of the flat output."""
        pixels = list(np.ndindex(self.size, self.size))
        return np.array([f"{c}_{i}_{j}" for c in self.channels for i, j in pixels], dtype=object)

    def _validate_params(self) -> None:
        super()._validate_params()
        if not self.channels or not set(self.channels) <= set(images.CHANNELS):
            raise ValueError(
                f"channels must be among {list(images.CHANNELS)}; got {self.channels}."
            )

    def _check_size(self, n_jets: int) -> None:
        shape = (n_jets, len(self.channels), self.size, self.size)
        if self.output in ("dense", "flat") and np.prod(shape) > MAX_VALUES:
            raise ValueError(
                f"Images of shape {shape} exceed 8 GiB. Use output='csr', a smaller size, or the "
                "default output with ResNeXtClassifier."
            )

    def _gives_table(self) -> bool:
        return self.output != "jets"

    def _rule(self) -> Rule:
        return Rule(axis_columns=self._axis_columns(), axis_correction=self._axis_correction())

    def _transform(self, jets: FlatJets) -> Any:
        require_momenta(jets, "JetImager")
        jets = add_fields(jets, self._rule(), self._pixels_of, self._axis_is_from_fit())
        if self.output == "jets":
            image = Image.of(self.get_params())
            return jets.with_constituents(schema=replace(jets.constituents.schema, image=image))
        matrix = self._matrix(jets)
        if self.output == "csr":
            return matrix
        shape = (len(jets), len(self.channels), self.size, self.size)
        return matrix.toarray() if self.output == "flat" else matrix.toarray().reshape(shape)

    def _pixels_of(self, selection: Selection) -> dict[str, Any]:
        packing = Packing.from_counts(torch.from_numpy(selection.particles.counts))
        return self._pixels(selection.variables(), packing)

    def _pixels(self, p: Particles, packing: Packing) -> dict[str, Any]:
        def jet_sum(values: torch.Tensor) -> torch.Tensor:
            return ops.segment_sum(values.double(), packing).index_select(0, packing.jet_index)

        options = {name: getattr(self, name) for name in ("center", "rotate", "flip")}
        x, y = images.align(p.delta_eta, p.delta_phi, p.pt, jet_sum, **options)
        pixel = images.pixel_index(x, y, self.size, self.extent)
        if self.normalization == "sum":
            norm = jet_sum(p.pt * (pixel >= 0)).clamp(min=1e-30).float()
        else:
            norm = p.axis("pt") if self.normalization else torch.ones(())
        try:
            values = [images.CHANNELS[c](p) / (norm if "pt" in c else 1) for c in self.channels]
        except MissingFieldError:
            raise ValueError(
                f"The channels {self.channels} need the field 'charge' or 'pdgId'. Add one, or "
                "use channels=('pt',)."
            ) from None
        return {"pixel": pixel, "pixel_values": values}

    def _matrix(self, jets: FlatJets) -> sparse.csr_array:
        pixels = Collection(jets.offsets, {n: jets.particles[n] for n in ("pixel", "pixel_values")})
        pixels = pixels.keep_particles(pixels.fields["pixel"] >= 0)
        n_channels, area = len(self.channels), self.size**2
        columns = pixels.fields["pixel"][:, None] + area * np.arange(n_channels, dtype=np.int32)
        matrix = sparse.csr_matrix(
            (pixels.fields["pixel_values"].ravel(), columns.ravel(), pixels.offsets * n_channels),
            shape=(len(jets), n_channels * area),
        )
        matrix.sum_duplicates()
        return sparse.csr_array(matrix)  # by way of csr_matrix, which picks 32-bit indices
