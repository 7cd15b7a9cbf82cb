"""The `neuronet` command."""

import io
import logging
import sys
from importlib import metadata
from typing import Annotated

import typer

from neuronet.cli.describe import describe
from neuronet.cli.devices import devices
from neuronet.cli.live import live
from neuronet.cli.porting import convert, inspect, verify
from neuronet.cli.run import run, study, study_online, test
from neuronet.cli.walk_forward import walk_forward
from neuronet.errors import NeuroNetError
from neuronet.files import explaining

app = typer.Typer(
    help="Spiking trading networks on OpenCL.",
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["--help", "-h"]},
    pretty_exceptions_enable=False,
)
for _command in (run, study, study_online, test, walk_forward, live, inspect, convert, describe, verify, devices):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"neuronet {metadata.version('neuronet')}")
        raise typer.Exit


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("neuronet").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it has a code page that may lack a letter
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explaining("finish the command"):
            app(prog_name="neuronet")
    except MemoryError:
        print("Error: Out of memory. Close other programs, or use a shorter period or a smaller net.", file=sys.stderr)
        sys.exit(2)
    except NeuroNetError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
