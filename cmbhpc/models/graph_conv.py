"""DeepSphere's Chebyshev convolution, and a body made of it."""

import itertools
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from cmbhpc.sky.footprint import Footprint
from cmbhpc.sky.graph import scaled_laplacian
from cmbhpc.sky.pixels import twin_patch

_WIDTHS = (3, 16, 32, 64, 64)
_ORDER = 4


def to_torch(laplacian: Any) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        rows, columns = (torch.tensor(a).int() for a in (laplacian.indptr, laplacian.indices))
        values = torch.tensor(laplacian.data)
        return torch.sparse_csr_tensor(
            rows, columns, values, laplacian.shape, check_invariants=False
        )


class _SymmetricProduct(torch.autograd.Function):
    """Torch would transpose the sparse matrix for every gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, columns: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix @ columns

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix @ gradient.contiguous()


class ChebyshevConv(nn.Module):
    """The sum of T_k(L) x W_k for k below `order` (Defferrard et al. 2016, arXiv:1606.09375)."""

    def __init__(self, inputs: int, outputs: int, order: int) -> None:
        super().__init__()
        self.order, self.linear = order, nn.Linear(order * inputs, outputs)

    def forward(self, signal: Tensor, laplacian: Tensor) -> Tensor:
        """`signal` is (pixels, batch, channels), and `laplacian` is from `scaled_laplacian`."""
        terms = [signal.flatten(1)]
        for k in range(1, self.order):
            product = _SymmetricProduct.apply(laplacian, terms[-1])
            terms.append(product if k == 1 else 2 * product - terms[-2])
        filtered: Tensor = self.linear(torch.cat([t.view_as(signal) for t in terms], dim=-1))
        return filtered


class GraphBody(nn.Module):
    """Convolutions with average pooling between them. Each one's log variances are features."""

    features = sum(_WIDTHS[1:])

    def __init__(self, footprint: Footprint) -> None:
        super().__init__()
        self.footprint = footprint
        self.layers = nn.ModuleList(
            ChebyshevConv(*pair, _ORDER) for pair in itertools.pairwise(_WIDTHS)
        )
        self.norm = nn.BatchNorm1d(self.features)
        self._graphs: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}

    def forward(self, maps: Tensor, patches: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        signals = ((maps - centre[:, None]) / spread[:, None]).permute(2, 0, 1)
        graphs = [self._graph_of(patch) for patch in patches.tolist()]
        features = maps.new_empty(len(maps), self.features)
        for graph in sorted(set(graphs)):
            rows = [row for row, each in enumerate(graphs) if each == graph]
            features[rows] = self._log_variances(signals[:, rows].contiguous(), graph)
        normalised: Tensor = self.norm(features)
        return normalised

    def _graph_of(self, patch: int) -> int:
        return patch if patch < 0 or self.footprint.mask is not None else twin_patch(patch)

    def _log_variances(self, signal: Tensor, patch: int) -> Tensor:
        found = []
        for level, layer in enumerate(self.layers):
            laplacian, seen = self._graph(patch, level, signal)
            signal = layer(signal * seen, laplacian) * seen
            found.append(torch.log((signal**2).sum(dim=0) / seen.sum() + 1e-8))
            signal = nn.functional.silu(signal).view(-1, 4, *signal.shape[1:]).sum(dim=1) / 4
        return torch.hstack(found)

    def _graph(self, patch: int, level: int, like: Tensor) -> tuple[Tensor, Tensor]:
        key, footprint = (patch, level, like.dtype, like.device), self.footprint
        if key not in self._graphs:
            seen = footprint.weights(patch).reshape(-1, 4**level).max(axis=1) > 0
            first = max(patch, 0) * len(seen)
            laplacian = to_torch(scaled_laplacian(footprint.nside >> level, first, seen))
            self._graphs[key] = laplacian.to(like), torch.tensor(seen).to(like)[:, None, None]
        return self._graphs[key]
