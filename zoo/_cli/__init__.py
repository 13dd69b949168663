"""The commands. Each imports what it needs when it runs, so that `list` stays quick."""

import sys
import warnings
from pathlib import Path
from typing import Any

import click

from zoo._cli.terminal import printable
from zoo_core import ZooError

Words = tuple[str, ...]

_name = click.argument("name")
_options = click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="video-zoo")
def app() -> None:
    """Video datasets for PyTorch. Dataset options follow a command as key=value."""


@app.command("list")
@click.argument("kind", required=False)
@_json
def list_(kind: str | None, as_json: bool) -> None:
    """List the datasets and the parts, or one KIND of them, such as readers."""
    from zoo._cli.listing import show

    show(kind, as_json=as_json)


@app.command()
@_name
@click.argument("root", required=False)
@_options
def info(name: str, root: str | None, words: Words) -> None:
    """Show a dataset's layouts, keys and options; with a ROOT, what is there."""
    from zoo._cli.info import show

    show(name, root, words)


@app.command()
@click.argument("folder", metavar="[DIR]", default="zoo-demo", type=click.Path(path_type=Path))
def demo(folder: Path) -> None:
    """Write small synthetic datasets, load each, and draw a contact sheet."""
    from zoo._cli.demo import run

    run(folder)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"warning: {printable(str(message))}", err=True)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="zoo")
    except (ZooError, OSError) as error:
        click.echo(f"error: {printable(str(error), keep_lines=True)}", err=True)
        sys.exit(2)
