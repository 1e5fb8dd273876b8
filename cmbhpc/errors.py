"""Errors that a user can mend. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class CmbhpcError(Exception):
    """Base of every error whose message names a cause that the user can act on."""


class InputError(CmbhpcError, ValueError):
    """A setting, argument or input file is wrong."""


class StoreError(CmbhpcError):
    """Something stored in a run folder is missing, damaged or in use."""


class LaunchError(CmbhpcError):
    """The processes were started in a way that cannot work."""


class UnfamiliarMap(CmbhpcError):
    """A map is unlike the skies that a network was trained on. The arguments say how."""

    def __str__(self) -> str:
        return "no prediction, since the map is unlike the training skies:" + "".join(
            f"\n- {objection}" for objection in self.args
        )


def nearest(word: str, choices: Iterable[str]) -> str:
    """The valid choice that is most like a mistyped word."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    containing = [choice for choice in by_lower_case if len(word) > 3 and word.lower() in choice]
    return by_lower_case[
        difflib.get_close_matches(word.lower(), containing or by_lower_case, 1, 0)[0]
    ]
