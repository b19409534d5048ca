"""The commands and their options. Each imports its work when it runs, so `--help` is quick."""

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _about() -> None:
    """Fit models to tables, and predict with them."""


@app.command()
def demo() -> None:
    """Train a small network on handwritten digits, as native vector code."""
    from catenary.cli.demo import run

    run()


def main() -> None:
    app(prog_name="catenary")
