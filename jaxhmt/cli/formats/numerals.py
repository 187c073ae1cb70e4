"""Cell types, and the parsing of numbers in any regional format."""

import re
from math import inf, nan

GAP = re.compile(r"-+|-?nan|n/?a|null|none|#n/a|#(div/0|value|ref|num)!|#name\?", re.IGNORECASE)
DATE = r"\d+([-/:]|\.\d\d?\.)\d|\d\d?[- ][A-Z]\w\w[- ]\d\d|[A-Z]\w\w \d\d?,? \d{4}"
POSITION = re.compile(rf'[\s"]*({DATE}|\d+[a-z][a-z]?[\s"]*$)')  # a date, a time, or `380nm`
GROUPING = ", '\u2019\xa0\u202f\u2009\udca0"  # the last is byte A0, the no-break space of 8-bit encodings
NUMBER = re.compile(rf"[-+\u2212]?(?=\.?\d)(\d*|[1-9]\d?\d?([{GROUPING}]\d\d\d)+)(\.\d*)?([eEdD][-+]?\d+)?")
TO_PYTHON_SYNTAX = str.maketrans("\u2212dD", "-ee", GROUPING)
SWAP_MARKS = str.maketrans(".,", ",.")


def unquote_cell(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if cell.startswith('"') and cell.endswith('"') else cell


def parse_number(cell: str, mark: str) -> float:
    """The value with the decimal `mark`: NaN for a gap (negative if empty), and infinity for text."""
    cell = cell if mark == "." else cell.translate(SWAP_MARKS)
    try:
        return inf if "_" in cell else value if (value := float(cell)) > -inf else abs(value)
    except ValueError:
        if NUMBER.fullmatch(cell := unquote_cell(cell)):
            return float(cell.translate(TO_PYTHON_SYNTAX))
        return -nan if not cell else nan if GAP.fullmatch(cell) else inf


def get_type(cell: str) -> str:
    """One of "position", "number" (with either decimal mark), "gap" and "text"."""
    if POSITION.match(cell):
        return "position"
    value = min(parse_number(cell, "."), parse_number(cell, ","))
    return "number" if value < inf else "text" if value == inf else "gap"


def detect_decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    """The mark with which most cells are numbers. `1.234` is one with both, and may be an error."""
    point, comma = (sum(parse_number(cell, mark) < inf for row in rows for cell in row) for mark in ".,")
    for cells in zip(*rows, strict=False) if point == comma else ():
        # Three decimals in every cell are a fixed format; beside integers they may be thousands.
        has_integers = any(re.fullmatch(r"(?!-999)-?\d{1,3}", cell) for cell in cells)
        for cell in filter(re.compile(r"-?\d+[.,]\d{3}").fullmatch, cells):
            if "," in cell if delimiter == "," else has_integers:
                raise ValueError(f"{cell!r} may have decimals or thousands; pass --decimal . or --decimal ,")
            point, comma = point + ("." in cell), comma + ("," in cell)
    return "," if comma > point or (comma == point and delimiter == ";") else "."
