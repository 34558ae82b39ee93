"""`python -m trihedron`."""

from .cli import main

main()
