"""The implementation of the stages in dvc.yaml.

A stage's process and its kernel both import this package, which shortens their start and exit.
"""

import atexit
import gc
import sys

# jsonschema spends over a second importing this optional IRI parser, which no notebook schema uses.
sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

# A stage keeps most objects until it exits, so frequent garbage collection only slows it down.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
