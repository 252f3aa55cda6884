"""What the server has made of a result: its `outcome` and its `validate_state`."""

import enum
from typing import TypeVar


class Outcome(enum.IntEnum):
    NOT_OVER = 0
    SUCCESS = 1
    COULD_NOT_SEND = 2
    CLIENT_ERROR = 3
    NO_REPLY = 4
    NOT_NEEDED = 5
    VALIDATE_ERROR = 6
    DETACHED = 7


class Validity(enum.IntEnum):
    UNCHECKED = 0
    VALID = 1
    INVALID = 2
    NEVER_CHECKED = 3
    INCONCLUSIVE = 4
    TOO_LATE = 5


T = TypeVar("T", Outcome, Validity)

# As a project's pages show them.
_OUTCOME_WORDS = {
    "---": Outcome.NOT_OVER,
    "success": Outcome.SUCCESS,
    "couldn't send": Outcome.COULD_NOT_SEND,
    "computation error": Outcome.CLIENT_ERROR,
    "redundant result": Outcome.NOT_NEEDED,
    "no reply": Outcome.NO_REPLY,
    "didn't need": Outcome.NOT_NEEDED,
    "validate error": Outcome.VALIDATE_ERROR,
    "abandoned": Outcome.DETACHED,
}
_VALIDITY_WORDS = {
    "initial": Validity.UNCHECKED,
    "valid": Validity.VALID,
    "invalid": Validity.INVALID,
    "not necessary": Validity.NEVER_CHECKED,
    "workunit error - check skipped": Validity.NEVER_CHECKED,
    "checked, but no consensus yet": Validity.INCONCLUSIVE,
    "task was reported too late to validate": Validity.TOO_LATE,
}

_OUTCOME_WORDS |= {str(each.value): each for each in _OUTCOME_WORDS.values()}
_VALIDITY_WORDS |= {str(each.value): each for each in _VALIDITY_WORDS.values()}


def outcome(text: str) -> Outcome | None:
    """The outcome that has this number or these words, if there is one."""
    return _named(text, _OUTCOME_WORDS)


def validity(text: str) -> Validity | None:
    """The state that has this number or these words, if there is one."""
    return _named(text, _VALIDITY_WORDS)


def _named(text: str, words: dict[str, T]) -> T | None:
    return words.get(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
