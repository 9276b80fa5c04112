"""A fixed date for chat templates, so that a request renders to the same prompt on every day."""

from datetime import datetime

FROZEN_DATE = datetime(2024, 7, 26)

_CODES = {f"%{code}": FROZEN_DATE.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
_CODES |= {f"%-{code}": str(int(_CODES[f"%{code}"])) for code in "dHIjmMS"}
_FILTERS = "".join(f"|replace('{code}', '{text}')" for code, text in _CODES.items())


def freeze_template_date(template: str) -> str:
    """Shadow `strftime_now` in `template` with a macro. transformers accepts no Python function."""
    return "{% macro strftime_now(format) %}{{ format" + _FILTERS + " }}{% endmacro %}\n" + template
