"""Terminal output that includes users' text."""

from collections.abc import Iterable, Sequence


def sanitize_text(text: str) -> str:
    """Return `text` with control characters replaced by spaces, so that it cannot contain escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(sanitize_text(line), flush=True)


def print_table(numeric_headers: Sequence[str], text_headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose right-aligned integer columns precede its text columns."""
    from rich.console import Console
    from rich.table import Column, Table

    numeric_columns = (Column(header, justify="right") for header in numeric_headers)
    table = Table(
        *numeric_columns, *(Column(header, overflow="fold") for header in text_headers), box=None, pad_edge=False
    )
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else sanitize_text(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, console.measure(table, options=console.options.update_width(10_000)).maximum)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
