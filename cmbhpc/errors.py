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


def nearest(word: str, choices: Iterable[str]) -> str:
    """The valid choice that is most like a mistyped word."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    return by_lower_case[difflib.get_close_matches(word.lower(), by_lower_case, 1, 0.0)[0]]
