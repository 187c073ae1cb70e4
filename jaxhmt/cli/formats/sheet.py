"""Delimited text as rows of raw cells, whose quotes, padding and line ends are preserved."""

import codecs
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
lazy import clevercsv

from jaxhmt.cli.formats.data import ReadOptions, require_size
from jaxhmt.cli.formats.numerals import get_type, unquote_cell

type Batches = Iterable[Sequence[list[str]]]
QUOTED = r'"(?:[^"]++|"")*+"'
ROW = re.compile(rf'(?!\Z)(?:[^"\r\n]++|(?<![^\s;|,]){QUOTED}(?![^\s;|,])|")*+(?:\r\n?|\n)?')
# Neither a signed quantity such as `-69.0 C` nor a rule of dashes is a formula.
FORMULA = re.compile(r'[\s"]*+(?![-+][\d.,]+([eE][-+])?[\w\s%°/."]*$)[-+=@].*\w', re.DOTALL)
BATCH_BYTES = 30_000


class Sheet:
    """A file's `text`, the offsets at which its rows start, and a bounded `sample` of row indices."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        require_size([size := path.stat().st_size], options, "bytes")
        self.encoding = options.encoding or "utf-8"
        text = path.read_text(self.encoding, "surrogateescape", newline="")
        self.bom, self.text = "\ufeff" * text.startswith("\ufeff"), text.removeprefix("\ufeff") or "\n"
        self.starts = array("I" if size < 2**32 else "Q", map(re.Match.start, ROW.finditer(self.text)))
        self.batch_size = 1 + len(self.starts) * BATCH_BYTES // (size + 1)
        offsets = np.random.default_rng(0).integers(len(self.text), size=4 + self.batch_size)
        longest = np.argsort(np.diff(self.starts))[-3:]  # they fill the most columns
        self.sample = np.union1d(np.searchsorted(self.starts, offsets, "right") - 1, longest).tolist()
        self.delimiter = options.delimiter or _detect_delimiter(self, options.decimal)
        other = f"[^{re.escape(self.delimiter)}]"
        cell = rf"(?<!{other})(?: *{QUOTED}[ \r\n]*(?!{other})|{other}*)"
        self._cell = re.compile(rf"\s*(?:{QUOTED}(?!\S)|\S+)\s*" if self.delimiter == " " else cell, re.ASCII)

    def iterate_rows(self) -> Iterator[list[str]]:
        """The raw cells of each row."""
        return (self.split_row(match[0]) for match in ROW.finditer(self.text))

    def get_text(self, index: int) -> str:
        return next(ROW.finditer(self.text, self.starts[index]))[0]

    def get_cells(self, index: int) -> list[str]:
        return list(map(unquote_cell, self.split_row(self.get_text(index))))

    def get_cell(self, index: int, column: int) -> str:
        return unquote_cell("".join(self.split_row(self.get_text(index))[column : column + 1]))

    def get_line_number(self, index: int) -> int:
        return 1 + sum(1 for _ in re.compile(r"\r\n?|\n").finditer(self.text, 0, self.starts[index]))

    def make_error(self, index: int, cause: str) -> ValueError:
        excerpt = f"{self.get_text(index).strip()!r:.70}"
        return ValueError(f"line {self.get_line_number(index)}, {excerpt}: {cause}")

    def split_row(self, row: str) -> list[str]:
        """Raw cells. The line end is padding of the last cell, and delimiting spaces are padding too."""
        if self.delimiter == " " or '"' in row:
            return self._cell.findall(row) or [row]
        return row.split(self.delimiter)


def quote_cell(text: str) -> str:
    """`text` as one cell, whichever of the usual delimiters a reader splits at."""
    return '"' + text.replace('"', '""') + '"' if re.search(r'[\s",;|]', text) else text


def write_rows(file: BinaryIO, rows: Iterable[Sequence[str]]) -> list[str]:
    """Write `rows` as a new CSV file, and return any warnings."""
    return write_batches(file, ([[*map(quote_cell, row[:-1]), quote_cell(row[-1]) + "\n"]] for row in rows))


def write_batches(file: BinaryIO, batches: Batches, like: Sheet | None = None) -> list[str]:
    """Write batches of raw cells, with an apostrophe before text that a spreadsheet would evaluate."""
    output = codecs.getwriter(like.encoding if like else "utf-8")(file, "surrogateescape")
    output.write(like.bom if like else "")
    separator, count = like.delimiter.strip(" ") if like else ",", 0
    for rows in batches:
        if formulas := [cell for cell in filter(FORMULA.match, chain(*rows)) if get_type(cell) == "text"]:
            escaped = {cell: re.sub(r'^ *"?', r"\g<0>'", cell) for cell in formulas}
            rows, count = [[escaped.get(cell, cell) for cell in row] for row in rows], count + len(formulas)
        output.write("".join(map(separator.join, rows)))
    return [f"{count} cells that look like formulas were prefixed with an apostrophe"] if count else []


def _detect_delimiter(sheet: Sheet, decimal: str | None) -> str:
    """The delimiter of the rows with the most digits. Spaces and decimal commas would mislead CleverCSV."""
    rows = [sheet.get_text(index).rstrip("\r\n")[:BATCH_BYTES] for index in sheet.sample]
    ranked = sorted(rows, key=lambda row: -sum(map(row.count, "0123456789")))[: min(32, len(rows) // 2 + 1)]
    text = re.sub(r"[^\t\n -~]", "", "\n".join(ranked)[:BATCH_BYTES] + "\n")
    candidates = [each for each in "\t;|," if 2 * sum(each in row for row in ranked) > len(ranked)]
    tokens = [token for token in re.split(r"[\s;|]", text) if "," in token]
    if "," in candidates and all(get_type(token) == "number" and token[-1] != "," for token in tokens):
        has_names = bool(re.search(r'[^\d\s],|, ?"?[^\W\d]', sheet.text[:BATCH_BYTES]))
        indices = [int(match[1]) for row in rows if (match := re.match(r"(\d+),", row))]
        is_joined = bool(re.search(r'-0,|,0\d+\s|,\d+ +-?\d|,\d+"', text))  # no second column holds `05`
        if decimal == "," or candidates[0] != "," or (is_joined and not has_names):
            candidates.remove(",")
        elif not decimal and is_joined == (has_names or (len(indices) > 8 and indices == sorted({*indices}))):
            raise ValueError(f"{tokens[0]!r} may be one number or two; pass --decimal , or --delimiter ,")
    dialect = clevercsv.Detector().detect(text, delimiters=candidates) if len(candidates) > 1 else None
    return (dialect and dialect.delimiter) or [*candidates, " " if " " in text else ";" if tokens else ","][0]
