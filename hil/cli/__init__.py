"""The `hil` command.

Each public module here offers its click commands in `COMMANDS`. They import the rest of `hil`
inside their functions, so that `hil --help` loads nothing heavy.
"""

import importlib
import io
import pkgutil
import sys

import click

from hil.errors import HilError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hil")
def cli() -> None:
    """Train physics-informed neural networks on photonic chips, with no back-propagation."""


for _module in pkgutil.iter_modules(__path__):
    if not _module.name.startswith("_"):
        for _command in importlib.import_module(f"{__name__}.{_module.name}").COMMANDS:
            cli.add_command(_command)


def main() -> None:
    """Run the command line, turning an explained failure into its message and exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe has no Greek letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="hil")
    except HilError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)
