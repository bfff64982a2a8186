"""The ``ssdmm`` command. Each command imports the heavy libraries only when it runs."""

import sys
import warnings
from typing import Annotated

import typer

from ssdmm.cli import adapt, benchmark, demo, features, fit, impute, predict
from ssdmm.cli.messages import say
from ssdmm.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    features.features,
    fit.fit,
    predict.predict,
    impute.impute,
    adapt.adapt,
    benchmark.benchmark,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ssdmm {version('ssdmm')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian mixtures for compositions and chest images. Not a medical device."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command; bad input and file errors end it with a message and status 1."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="ssdmm")
        except InputError as error:
            say(f"Error: {error}")
            sys.exit(1)
        except OSError as error:
            say(
                f"Error: {error.filename}: {error.strerror}."
                if error.filename
                else f"Error: {error}"
            )
            sys.exit(1)
