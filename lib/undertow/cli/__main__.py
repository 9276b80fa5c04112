"""`python -m undertow.cli`."""

from undertow.cli import main

main()
