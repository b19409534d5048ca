"""The commands and their options. Each imports its work when it runs, so `--help` is quick."""

import enum
import io
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import catenary as ct
from catenary.cli.output import say

if TYPE_CHECKING:
    from catenary.tables import Table

app = typer.Typer(
    help="Fit models to tables, and predict with them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# All that a mistake in a file, a path or an option raises. Anything else is a bug of ours.
_MISTAKES = (ValueError, OSError, ImportError, MemoryError, ct.DivergenceError)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".xlsm", ".ods", ".parquet", ".pq")


class Task(enum.StrEnum):
    classification = "classification"
    regression = "regression"


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


TablePath = Annotated[Path, typer.Argument(help="CSV, TSV, Excel or Parquet.")]
ModelPath = Annotated[Path, typer.Argument(help="A saved model.")]
Texts = list[str] | None

Separator = Annotated[str | None, _option("SIGN", "Between fields: a character, tab or space.")]
Encoding = Annotated[str | None, _option("NAME", "The text's encoding, such as cp1251.")]
Header = Annotated[int | None, _option("LINE", "The line with the names, from 1; 0 for none.")]
LastLine = Annotated[int | None, _option("LINE", "The line on which the data end.")]
Sheet = Annotated[str | None, _option("NAME", "The workbook's sheet, by name or number.")]
Decimal = Annotated[str | None, _option(".|,", "The decimal mark.")]
DateOrder = Annotated[str | None, _option("dmy|mdy|ymd", "The order within dates.")]
Missing = Annotated[Texts, _option("VALUE", "A value that means a blank. Repeatable.")]


def _show_version(asked: bool) -> None:
    if asked:
        say(f"catenary {ct.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    table: TablePath,
    target: Annotated[str, _option("COLUMN", "The column to predict.")],
    output: Annotated[Path | None, _option("MODEL", "Where to save the model.")] = None,
    drop: Annotated[Texts, _option("COLUMN", "A column not to use. Repeatable.")] = None,
    task: Annotated[Task | None, typer.Option(help="By default, the target decides.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the split and fit.")] = 0,
    groups: Annotated[str | None, _option("COLUMN", "Hold out its groups of rows whole.")] = None,
    order: Annotated[str | None, _option("COLUMN", "The rows' time: hold out the latest.")] = None,
    validation: Annotated[Path | None, _option("TABLE", "Your own rows to hold out.")] = None,
    loss: Annotated[str | None, _option("NAME", "absolute_error, poisson, quantile=0.9.")] = None,
    class_weight: Annotated[Texts, _option("LABEL=WEIGHT", "Repeatable; or balanced.")] = None,
    formula: Annotated[str | None, _option("TEXT", "A curve to fit: 'a * exp(-k * t)'.")] = None,
    start: Annotated[Texts, _option("NAME=VALUE", "A parameter's start. Repeatable.")] = None,
    bounds: Annotated[Texts, _option("NAME=LOW:HIGH", "A parameter's range. Repeatable.")] = None,
    categorical: Annotated[Texts, _option("COLUMN", "Read it as labels. Repeatable.")] = None,
    keep: Annotated[Texts, _option("COLUMN", "Use it, though like an ID. Repeatable.")] = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    last_line: LastLine = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
) -> None:
    """Learn to predict one column from the others, or fit a formula."""
    from catenary.atomic import require_replaceable
    from catenary.cli.expression import parse

    if formula is None and (start or bounds):
        raise ValueError("--start and --bounds are for the parameters of a --formula.")
    if formula is not None and task == Task.classification:
        raise ValueError("A formula predicts numbers. Leave out --task.")
    if formula is not None and (groups or order or validation or loss or class_weight):
        raise ValueError(
            "--groups, --order, --validation, --loss and --class-weight are not for a --formula."
        )
    expression = None if formula is None else parse(formula)
    if output is not None:
        _require_writable(output, table, validation or table)
        require_replaceable(output, "model")
        if output.suffix.lower() in _TABLE_SUFFIXES:
            raise ValueError(f"--output saves a model, not a table. Name it {output.stem}.cat.")
    spelling = separator, encoding, header, last_line, sheet, decimal, date_order, missing
    read = _read(table, *spelling, categorical=categorical or (), keep=keep or ())
    say(f"{table}: {len(read.frame):,} rows, {len(read.frame.columns):,} columns", "bold")
    for note in read.notes:
        say(note)
    name, dropped = read.name(target), {read.name(x) for x in drop or ()}
    if name in dropped:
        raise ValueError(f"{name!r} is the target, so it cannot be dropped.")
    read = type(read)(read.frame.drop(columns=list(dropped)), read.notes)

    if formula is not None and expression is not None:
        from catenary.cli.curves import fit_curve

        model: Any = fit_curve(read, name, formula, expression, start or (), bounds or ())
    else:
        from catenary.cli.learning import Options, fit_table

        kind: Any = task and {Task.classification: "labels", Task.regression: "numbers"}[task]
        held = None if validation is None else _read(validation, *spelling)
        options = Options(kind, seed, groups, order, held, loss, class_weight or ())
        model = fit_table(read, name, options, wanted=output is not None)
    if output is None:
        say("\nNothing was saved. --output MODEL saves the model.")
    else:
        model.save(output)
        say(f"\nSaved {output}, fitted to all the usable rows.")


@app.command()
def predict(
    model: ModelPath,
    table: TablePath,
    output: Annotated[Path | None, _option("CSV", "By default, standard output.")] = None,
    interval: Annotated[float | None, _option("LEVEL", "Add bounds, as for 0.95.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's part.")] = False,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    last_line: LastLine = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
) -> None:
    """Write the table as CSV, with the model's predictions added."""
    from catenary.cli.saved import with_predictions
    from catenary.tables.writing import csv_text, require_csv_path, save_csv

    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval is a share between 0 and 1, such as 0.95, not {interval:g}.")
    if output is not None:
        _require_writable(output, model, table)
        require_csv_path(output, "predictions")
    saved = ct.load(model)
    spelling = separator, encoding, header, last_line, sheet, decimal, date_order, missing
    read = _read(table, *spelling, every_row=True)
    for note in read.notes:
        say(note, stderr=True)
    text = csv_text(with_predictions(saved, read, interval, explain))
    if output is not None:
        save_csv(text, output, "predictions")
        say(f"Wrote {len(read.original):,} rows to {output}.", stderr=True)
    elif sys.stdout.isatty():
        say(text.removesuffix("\n"))
    else:
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.flush()


@app.command()
def show(model: ModelPath) -> None:
    """Describe a saved model."""
    from catenary.cli import saved

    saved.show(ct.load(model))


@app.command()
def export(
    model: ModelPath,
    file: Annotated[Path, typer.Argument(help="Ends in .c or .onnx.")],
    name: Annotated[str | None, typer.Option(help="Of the C function.")] = None,
    jacobian: Annotated[bool, typer.Option("--jacobian", help="Add derivatives, in C.")] = False,
    float32: Annotated[bool, typer.Option("--float32", help="ONNX in single precision.")] = False,
) -> None:
    """Write a saved model as C source or as ONNX."""
    from catenary.cli import saved

    _require_writable(file, model)
    saved.export(ct.load(model), file, name, jacobian, float32)


@app.command()
def demo() -> None:
    """See it work: fit a curve, many curves and a small network."""
    from catenary.cli.demo import run

    run()


def _read(path: Path, *spelling: Any, **others: Any) -> "Table":
    from catenary.tables import read_table

    names = "separator", "encoding", "header", "last_line", "sheet", "decimal", "date_order"
    options = dict(zip(names, spelling[:-1], strict=True))
    return read_table(path, **options, missing=spelling[-1] or None, **others)


def _require_writable(output: Path, *inputs: Path) -> None:
    """Find out before the work, not after it."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"Cannot write {output}. Name a file, in a folder that exists.")
    if output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
        raise ValueError(f"Writing {output} would destroy an input. Name another file.")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    say(f"Warning: {message}", "yellow", stderr=True)


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return "There is not enough memory." if isinstance(error, MemoryError) else str(error)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, on `arguments` or else those of the process, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="catenary")
        except _MISTAKES as error:
            say(f"Error: {_reason(error)}", "red", stderr=True)
            sys.exit(1)
