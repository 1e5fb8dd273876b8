"""Which parameters a latent space holds: CKA, and HSIC with permutation tests.

The RBF kernel of a few variables has a low numerical rank. With K = F F^T, HSIC is the squared norm
of a small matrix F^T G, so no Gram matrix is ever formed, and a permutation is one product.
"""

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import false_discovery_control

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError

TOLERANCE = 1e-6  # the mean error on a kernel's diagonal, which is 1
MOST_RANK = 512
BANDWIDTH_ROWS = 4000


def rbf_features(values: Floats) -> Floats:
    """F (rows, rank), for which F F^T is the centred RBF kernel of `values` (rows, variables).

    The bandwidth is the median heuristic. The factor is Cholesky's, with pivoting.
    """
    squares = pdist(values[:: -(-len(values) // BANDWIDTH_ROWS)], "sqeuclidean")
    if not (bandwidth := np.median(squares)) > 0:
        raise InputError("a variable that is mostly constant has no kernel bandwidth")
    factor, left = np.zeros((min(MOST_RANK, len(values)), len(values))), np.ones(len(values))
    for rank in range(len(factor)):
        pivot = int(left.argmax())
        column = np.exp(-np.sum((values - values[pivot]) ** 2, axis=1) / bandwidth)
        factor[rank] = (column - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(left[pivot])
        left -= factor[rank] ** 2
        if left.mean() < TOLERANCE:
            break
    return np.asarray(factor[: rank + 1].T - factor[: rank + 1].mean(axis=1))


def cka(first: Floats, second: Floats) -> float:
    """Centred kernel alignment (equation 5 of the paper), from centred features (rows, any)."""
    sizes = np.linalg.norm(first.T @ first) * np.linalg.norm(second.T @ second)
    return float(np.sum((first.T @ second) ** 2) / sizes)


def dependence(
    parameters: Floats, latents: Floats, *, permutations: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Each column of `parameters` against each column of `latents`, and last against all of them.

    Gives `linear_cka`, `rbf_cka`, HSIC's `p_value` and its Benjamini-Hochberg `q_value`, each
    (parameters, latents + 1). The pairs are one family of tests, and the last column another.
    """
    left: list[Floats] = list(np.hsplit(parameters - parameters.mean(axis=0), parameters.shape[1]))
    centred = latents - latents.mean(axis=0)
    right: list[Floats] = [*np.hsplit(centred, latents.shape[1]), centred]
    linear = [[cka(a, b) for b in right] for a in left]
    left, right = [*map(rbf_features, left)], [*map(rbf_features, right)]
    starts = [np.cumsum([0, *(each.shape[1] for each in side[:-1])]) for side in (left, right)]
    shuffled, fixed = (np.hstack(side, dtype=np.float32) for side in (left, right))
    shuffled = np.ascontiguousarray(shuffled)

    def hsic(rows: Floats) -> Floats:
        squares = np.square(rows.T @ fixed, dtype=float)
        return np.add.reduceat(np.add.reduceat(squares, starts[0], axis=0), starts[1], axis=1)

    observed = hsic(shuffled)
    as_large = sum(
        hsic(shuffled[rng.permutation(len(fixed))]) >= observed for _ in range(permutations)
    )
    p_values = np.asarray((as_large + 1) / (permutations + 1))
    families = np.hsplit(p_values, [latents.shape[1]])
    return {
        "linear_cka": np.array(linear),
        "rbf_cka": np.array([[cka(a, b) for b in right] for a in left]),
        "p_value": p_values,
        "q_value": np.hstack(
            [false_discovery_control(each.ravel()).reshape(each.shape) for each in families]
        ),
    }
