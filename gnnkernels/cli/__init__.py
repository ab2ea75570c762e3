"""The `gnnkernels` command."""

import argparse

from gnnkernels.cli import doctor


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gnnkernels", description="Sparse aggregation kernels for GNNs.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("doctor", help=doctor.__doc__, description=doctor.__doc__).set_defaults(run=doctor.run)
    return parser.parse_args(argv).run()
