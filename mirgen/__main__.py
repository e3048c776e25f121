"""`python -m mirgen`."""

from mirgen.cli import main

main()
