"""Lets `python -m controlbo` stand for the `controlbo` command."""

from controlbo.cli import main

main()
