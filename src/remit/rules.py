"""The words that a rulebook's conditions are made of."""

from remit.core.predicates import (
    Predicate,
    all_of,
    any_of,
    arg,
    ever,
    found,
    fresh,
    given,
    performed,
    result,
    revision,
)
from remit.core.rulebook import Kind

__all__ = [
    "Kind",
    "Predicate",
    "all_of",
    "any_of",
    "arg",
    "ever",
    "found",
    "fresh",
    "given",
    "performed",
    "result",
    "revision",
]
