"""emcee's moves, made in coordinates where a curved posterior is straight."""

from collections.abc import Callable
from typing import Any

import emcee
import numpy as np

from cmbhpc.arrays import Floats

MOVES = {"de": emcee.moves.DEMove, "stretch": emcee.moves.StretchMove}

# Positive factors (rows, names) on each point. They depend only on columns whose factor is 1.
Straightening = Callable[[Floats], Floats]


def make_move(name: str, straighten: Straightening | None) -> Any:
    move = MOVES[name]()
    if straighten is None:
        return move
    plain = move.get_proposal

    def proposal(walkers: Floats, others: list[Floats], random: Any) -> tuple[Floats, Floats]:
        before = straighten(walkers)
        moved, log_ratio = plain(walkers * before, [c * straighten(c) for c in others], random)
        after = straighten(moved)
        return moved / after, log_ratio + np.log(before / after).sum(axis=1)  # the Jacobian

    move.get_proposal = proposal
    return move
