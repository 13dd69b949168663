"""The commands. Each imports what it needs when it runs, so that `list` stays quick."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import zoo
from zoo._cli.terminal import printable, say, show_progress, table
from zoo_core import ZooError

Words = tuple[str, ...]

_ANY_CLUSTER = "any"

_name = click.argument("name")
_options = click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
_root = click.argument("root")
_workers = click.option("--workers", type=int, help="Processes. By default, one for each core.")
_ray = click.option(
    "--ray",
    is_flag=False,
    flag_value=_ANY_CLUSTER,
    metavar="[ADDRESS]",
    callback=lambda context, option, value: value == _ANY_CLUSTER or value,
    help="Run on a Ray cluster; without an address, on the one that Ray finds or starts.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="video-zoo")
def app() -> None:
    """Video datasets for PyTorch. A dataset's options follow a command as key=value.

    NAME is a dataset from `zoo list`, or FILE.py:FUNCTION.
    """


@app.command("list")
@click.argument("kind", required=False)
@_json
def list_(kind: str | None, as_json: bool) -> None:
    """List the datasets and other components, or one KIND of them, such as readers."""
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


@app.command()
@_name
@_root
@_options
@click.option("--quick", is_flag=True, help="Read only each file's index.")
@click.option(
    "--timeout", default=30.0, show_default=True, help="Seconds until a file counts as hung."
)
@_json
@_workers
@_ray
def check(name: str, root: str, words: Words, as_json: bool, **settings: Any) -> None:
    """Decode every file and report what is wrong. Exit 1 if anything is."""
    from zoo._cli.check import run

    sys.exit(run(_request(name, root, words), as_json, settings))


@app.command()
@_name
@_root
@_options
@click.option("--out", required=True, metavar="FILE", help="A .png, .gif or .html file.")
@click.option("--count", default=8, show_default=True, help="How many samples.")
def preview(name: str, root: str, words: Words, out: str, count: int) -> None:
    """Draw samples as the model sees them."""
    from zoo._tools.preview import preview

    strips = preview(_request(name, root, words), root, out, count=count).strips
    table(f"Wrote {out}", [(strip.title, strip.text[:100]) for strip in strips])


@app.command()
@_name
@_root
@_options
@click.option("--out", required=True, metavar="DIR", help="A new folder outside ROOT.")
@click.option("--side", type=int, help="The short side. By default, what the options need.")
@click.option("--quality", default=20.0, show_default=True, help="x264's CRF; lower is better.")
@click.option("--codec", default="mpeg4", help="mpeg4 loads fastest; h264 suits other tools.")
@click.option("--whole-tables", is_flag=True, help="Let a plugin's tables keep left-out rows.")
@_workers
@_ray
def prepare(name: str, root: str, words: Words, out: str, **settings: Any) -> None:
    """Write a copy that loads many times faster. Run it again to finish one."""
    from zoo._cli.bench import size_and_gain

    with show_progress("preparing") as progress:
        request = _request(name, root, words)
        result = zoo.prepare(request, root, out, progress=progress, **settings)
    if result.problems:
        table("Skipped", [(problem.kind, problem.message) for problem in result.problems])
    dataset = repr(name) if request.entry.name == name else request.entry.name
    say(size_and_gain(request, result))
    say(f"{result.files:,} files are ready: zoo.load({dataset}, root={result.root!r})")


@app.command()
@_name
@_root
@_options
@click.option("--out", required=True, metavar="DIR", help="The folder for the table and its page.")
@click.option(
    "--shots/--no-shots", default=True, help="Find shots, or measure the rows as they are."
)
@click.option("--min-seconds", default=0.5, show_default=True, help="Shorter shots are dropped.")
@click.option("--measures", metavar="NAME,...", help="By default, all of `zoo list measures`.")
@_workers
@_ray
def curate(name: str, root: str, words: Words, out: str, **settings: Any) -> None:
    """Find each video's shots, bars, motion and duplicates. Run it again for new files."""
    with show_progress("curating") as progress:
        shots = zoo.curate(_request(name, root, words), root, out, progress=progress, **settings)
    hours = shots["duration"].sum() / 3600
    say(f"{len(shots):,} shots of {shots['path'].nunique():,} files, {hours:,.2f} hours in all")
    say(f"The table is {Path(out, 'shots.parquet')}, and {Path(out, 'shots.html')} shows it")


@app.command()
@_name
@_root
@_options
@click.option("--out", required=True, metavar="DIR", help="A new folder outside ROOT.")
@click.option("--format", default="folder", show_default=True, help="One of `zoo list writers`.")
@click.option("--side", type=int, help="The short side. It never enlarges.")
@click.option("--fps", type=float, help="The clips' rate. By default, their own.")
@click.option("--quality", default=18.0, show_default=True, help="x264's CRF; lower is better.")
@_workers
@_ray
def export(name: str, root: str, words: Words, out: str, **settings: Any) -> None:
    """Write each row's segment and crop as H.264, for other tools. Run it again to update it."""
    with show_progress("exporting") as progress:
        result = zoo.export(_request(name, root, words), root, out, progress=progress, **settings)
    if result.problems:
        table("Skipped", [(problem.kind, problem.message) for problem in result.problems])
    say(f"{result.files:,} files, {result.size / 1e6:,.1f} MB in all, are in {result.root}")


@app.command()
@_name
@_root
@_options
@click.option("--seconds", default=2.0, show_default=True, help="The time for each measurement.")
def bench(name: str, root: str, words: Words, seconds: float) -> None:
    """Measure clips a second here, where the time goes, and what prepare would gain."""
    from zoo._cli.bench import run

    run(_request(name, root, words), seconds)


def _request(name: str, root: str, words: Words) -> Any:
    from zoo._cli.arguments import request_of

    with redirect_stdout(sys.stderr):  # What a user's file prints is not part of the result.
        return request_of(name, root, words)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"warning: {printable(str(message))}", err=True)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="zoo")
    except (ZooError, OSError) as error:
        click.echo(f"error: {printable(str(error), keep_lines=True)}", err=True)
        sys.exit(2)
