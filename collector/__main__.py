"""`python -m collector` is the `hoofprint` command, which is how it starts its own processes."""

from collector.cli import main

main(prog_name="hoofprint")
