from trtsurgeon.cli import main

main(prog_name="trtsurgeon")
