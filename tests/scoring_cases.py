"""Expected results and a case factory, shared by the scoring tests."""

from undertow.core.types import Behaviour, Case

A, B, BOTH, NEITHER = (True, False), (False, True), (True, True), (False, False)


def make_case(text, check_a, check_b):
    """Return a case for the reply `text`, whose behaviours have checks and no directives."""
    return Case(text, (Behaviour("", check_a), Behaviour("", check_b)))
