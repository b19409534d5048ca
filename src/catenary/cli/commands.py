"""The commands and their options. Each imports its work when it runs, so `--help` is quick."""

import enum
import io
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import catenary as ct
from catenary.atomic import FileKind, require_replaceable
from catenary.cli.output import say

if TYPE_CHECKING:
    from catenary.cli.curves import Options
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
Sigma = Annotated[str | None, _option("COLUMN", "The target's known errors, or one number.")]
Weights = Annotated[str | None, _option("COLUMN", "The rows' relative weights.")]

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


_VERSION = typer.Option("--version", callback=_show_version, help="Show the version and exit.")


@app.callback()
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    pass


@app.command()
def fit(
    table: TablePath,
    target: Annotated[str, _option("COLUMN", "The column to predict.")],
    output: Annotated[Path | None, _option("FILE", "The model; with --by, a CSV.")] = None,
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
    sigma: Sigma = None,
    x_sigma: Annotated[str | None, _option("COLUMN", "The input's errors, or a number.")] = None,
    weights: Weights = None,
    derive: Annotated[Texts, _option("NAME=TEXT", "Of the parameters. Repeatable.")] = None,
    by: Annotated[Texts, _option("COLUMN", "Fit the formula to each group. Repeatable.")] = None,
    shared: Annotated[Texts, _option("NAME", "One value for all groups. Repeatable.")] = None,
    plot: Annotated[Path | None, _option("FILE", "Draw the formula: PNG, PDF or SVG.")] = None,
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
    noise = _given(sigma=sigma, x_sigma=x_sigma, weights=weights)
    curving = noise | _given(start=start, bounds=bounds, derive=derive, by=by, shared=shared)
    if formula is None and (curving := curving | _given(plot=plot)):
        raise ValueError(f"--{next(iter(curving)).replace('_', '-')} is for a --formula.")
    if shared and not by:
        raise ValueError("--shared is for groups. Name their column with --by.")
    if sigma and weights:
        raise ValueError(
            "Give --sigma, which is known, or --weights, which are relative; not both."
        )
    if x_sigma and (by or not sigma):
        raise ValueError("--x-sigma needs the target's errors too, as --sigma, and takes no --by.")
    if formula is not None and task == Task.classification:
        raise ValueError("A formula predicts numbers. Leave out --task.")
    if formula is not None and (groups or order or validation or loss or class_weight):
        raise ValueError(
            "--groups, --order, --validation, --loss and --class-weight are not for a --formula."
        )
    if output is not None:
        _require_writable(output, table, validation or table)
        _require_output(output, bool(by))
    if plot is not None:
        from catenary.cli.figures import require_figure_path

        _require_writable(plot, table)
        require_figure_path(plot)
    spelling = separator, encoding, header, last_line, sheet, decimal, date_order, missing
    read = _read(table, *spelling, categorical=categorical or (), keep=keep or ())
    say(f"{table}: {len(read.frame):,} rows, {len(read.frame.columns):,} columns", "bold", bool(by))
    for note in read.notes:
        say(note, stderr=bool(by))
    name, dropped = read.name(target), {read.name(x) for x in drop or ()}
    if name in dropped:
        raise ValueError(f"{name!r} is the target, so it cannot be dropped.")
    read = type(read)(read.frame.drop(columns=list(dropped)), read.notes)

    if formula is not None:
        from catenary.cli import curves

        given = start or (), bounds or (), noise, derive or (), by or (), shared or ()
        _fit_formula(read, name, curves.Options(formula, *given, seed), output, plot)
    else:
        from catenary.cli import learning

        kind: Any = task and {Task.classification: "labels", Task.regression: "numbers"}[task]
        held = None if validation is None else _read(validation, *spelling)
        options = learning.Options(kind, seed, groups, order, held, loss, class_weight or ())
        _save(learning.fit_table(read, name, options, wanted=output is not None), output)


def _given(**options: Any) -> dict[str, Any]:
    return {name: x for name, x in options.items() if x}


def _is_for_a_model(output: Path | None) -> bool:
    """With `--by`, any other name gets the table of estimates."""
    return output is not None and output.suffix.lower() in (".cat", ".safetensors")


def _require_output(output: Path, grouped: bool) -> None:
    if grouped and not _is_for_a_model(output):
        from catenary.tables.writing import require_csv_path

        require_csv_path(output, "estimates")
        return
    require_replaceable(output, "model")
    if output.suffix.lower() in _TABLE_SUFFIXES:
        raise ValueError(f"--output saves a model, not a table. Name it {output.stem}.cat.")


def _fit_formula(
    table: "Table", target: str, options: "Options", output: Path | None, plot: Path | None
) -> None:
    from catenary.cli import curves, figures

    curve = curves.read_curve(table, target, options)
    if options.by:
        fitted: Any = curves.fit_groups(curve, options)
        columns, saves = curves.estimates(fitted, curve), _is_for_a_model(output)
        if not (fitted.status == "converged").any():
            _write_table(columns, None, "estimates")
            raise ValueError("No group's fit converged, so nothing was saved. See their status.")
        _write_table(columns, None if saves else output, "estimates")
        if saves:
            _save(fitted, output, stderr=True)
    else:
        _save(fitted := curves.fit_curve(curve, options.seed), output)
    if plot is not None:
        figures.save_figure(fitted, curve, plot)
        say(f"Drew {plot}.", stderr=bool(options.by))


def _save(model: Any, output: Path | None, stderr: bool = False) -> None:
    if output is None:
        say("\nNothing was saved. --output MODEL saves the model.")
    else:
        model.save(output)
        say(f"\nSaved {output}, fitted to all the usable rows.", stderr=stderr)


def _write_table(columns: list[tuple[str, Any]], output: Path | None, kind: FileKind) -> None:
    from catenary.tables.writing import csv_text, save_csv

    text = csv_text(columns)
    if output is not None:
        save_csv(text, output, kind)
        say(f"Wrote {len(columns[0][1]):,} rows to {output}.", stderr=True)
    elif sys.stdout.isatty():
        say(text.removesuffix("\n"))
    else:
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.flush()


@app.command()
def predict(
    model: ModelPath,
    table: TablePath,
    output: Annotated[Path | None, _option("CSV", "By default, standard output.")] = None,
    interval: Annotated[float | None, _option("LEVEL", "Add bounds, as for 0.95.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's part.")] = False,
    sigma: Sigma = None,
    weights: Weights = None,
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
    from catenary.tables.writing import require_csv_path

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
    noise = _given(sigma=sigma, weights=weights)
    _write_table(with_predictions(saved, read, interval, explain, noise), output, "predictions")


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
