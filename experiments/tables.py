"""Markdown table output."""


def print_header(*columns: str) -> None:
    """Print a blank line, the column titles and the separator row."""
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    """Print one row. Floats are formatted with three significant digits."""
    formatted = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(formatted) + " |", flush=True)
