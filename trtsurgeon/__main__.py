"""Lets `python -m trtsurgeon` run the command line."""

from trtsurgeon.cli import main

main(prog_name="trtsurgeon")
