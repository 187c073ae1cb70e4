"""Locates the data block of a table: the rows that share one pattern of column types."""

import re
from array import array
from bisect import bisect
from collections import Counter
from itertools import chain, islice, product

import numpy as np

from jaxhmt.cli.formats.data import ReadOptions
from jaxhmt.cli.formats.numerals import detect_decimal_mark, get_type, parse_number
from jaxhmt.cli.formats.sheet import Sheet

QUANTITY = re.compile(r"[^\w\s]{0,2}\d+(\W\d{3})*[.,]\d+\D{0,6}")  # `$1.50` is an error, not text to skip
SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|avg|min|max|std ?(dev)?):?", re.I)
UNIT = re.compile(r"\S{0,3}|\S+/\S+|[(\[].*[)\]]")
SHIFTED = re.compile(r"^[#%]|, ")  # a comment marker, or a comma within a name, adds a cell to a header
SAMPLE_SIZE = 2**16
MONOTONE, STEADY, EVEN = 1, 2, 3


class Block:
    """The data `rows` of a sheet, and the `numbers` in its `numeric` columns, with infinity for text."""

    def __init__(self, sheet: Sheet, options: ReadOptions) -> None:
        first = bisect(range(len(sheet.starts)), options.header_rows or 0, key=sheet.get_line_number)
        sample = [sheet.get_cells(index) for index in sheet.sample if index >= first]
        self.sheet, self.warnings, (self.types, self.key) = sheet, list[str](), _infer_types(sample)
        self.numeric = [column for column, kind in enumerate(self.types) if kind == "number"]
        self.sample = list(filter(self._fits_pattern, sample))
        self.mark = options.decimal or detect_decimal_mark(self.sample, sheet.delimiter)
        has_short_cells = all(len(cell) < 3 for cell in chain(*self.sample))  # float32 saves memory
        rows, numbers, others = array("I"), array("f" if has_short_cells else "d"), list[int]()
        for index, cells in islice(enumerate(sheet.iterate_rows()), first, None):
            if self._fits_pattern(cells):
                rows.append(index)
                numbers.extend([parse_number(cells[column], self.mark) for column in self.numeric])
            elif not re.match(r"\s*(#|%|//|$)", "".join(cells)):  # neither a comment nor blank
                others.append(index)
        self.rows, self.numbers = np.asarray(rows), np.asarray(numbers).reshape(len(rows), -1)
        self._keep_longest_run(sheet, others)
        self._trim_ends(may_have_names=options.header_rows is None and self._find_header()[0] is None)
        self.header, self.names = self._find_header()
        if skipped_count := int(self.rows[-1] - self.rows[0]) + 1 - len(self.rows):
            self.warnings.append(f"{skipped_count} blank or comment rows were skipped; NaN marks a gap")
        counts = ((i, Counter(map(get_type, sheet.get_cells(i)))) for i in others if i != self.header)
        if unread := [index for index, count in counts if count["number"] > count["text"]]:
            self.warnings.append(str(sheet.make_error(unread[0], f"{len(unread)} numeric rows are unread")))

    def get_numbers(self, columns: list[int]) -> np.ndarray:
        """The matrix of `columns`, as a view if they are adjacent. Text in one of them is an error."""
        if unknown := {*columns} - {*self.numeric}:
            raise ValueError(f"column {self.names[min(unknown)]} holds no numbers; correct --columns")
        first, last = (indices := np.searchsorted(self.numeric, columns))[[0, -1]]
        matrix = self.numbers[:, slice(first, last + 1) if last - first < len(columns) else indices]
        for position, index in np.argwhere(np.isinf(matrix))[:1]:
            cause = f"column {self.names[columns[index]]} is not a finite number: empty the cell"
            raise self.sheet.make_error(self.rows[position], f"{cause}, or pass --columns or --decimal")
        return matrix

    def _fits_pattern(self, cells: list[str]) -> bool:
        """Whether the length and the key cell are those of a data row. A note may follow the numbers."""
        if len(cells) != len(self.types):
            allowed = {"gap", "text"} if self.types[-1] == "number" else {"gap"}
            if len(cells) <= self.numeric[-1] or {*map(get_type, cells[len(self.types) :])} - allowed:
                return False
        if (kind := get_type(cells[self.key])) != "gap":
            return kind == self.types[self.key]
        kinds = {get_type(cells[column]) for column in self.numeric}
        return "number" in kinds or ("text" not in kinds and any(c.strip("- \t\r\n") for c in cells))

    def _keep_longest_run(self, sheet: Sheet, others: list[int]) -> None:
        """Keep the longest run of rows that none of `others` interrupts; data outside it is an error."""
        bounds = np.r_[0, np.searchsorted(self.rows, np.array(others, np.uint32)), len(self.rows)]
        start, stop = bounds[(run := np.diff(bounds).argmax()) : run + 2].tolist()
        is_labelled = get_type(sheet.get_cells(self.rows[stop - 1])[0]) == "text"
        for position in chain(range(start), range(stop, len(self.rows))):
            is_setting = not is_labelled and get_type(sheet.get_cells(self.rows[position])[0]) == "text"
            if not is_setting and np.nan_to_num(self.numbers[position], posinf=0).any():
                cause = f"not a data row of {len(self.types)} cells; prefix it with #, or pass --header-rows"
                raise sheet.make_error(others[run - (position < start)], cause)
        self.rows, self.numbers = self.rows[start:stop], self.numbers[start:stop]

    def _trim_ends(self, may_have_names: bool) -> None:
        """Drop a numeric header, and the outer rows that lack the others' index or name a statistic."""
        keys = self.numbers[:, bisect(self.numeric, self.key) - 1]
        orders = [classify_order(row) for row in self.numbers[:2]]
        is_header = orders[0] > orders[-1] and len(self.numeric) > (3 if orders[0] == EVEN else 15)
        is_outlier = not is_header and keys[0] > 1000 * np.fmax.reduce(abs(keys[1:]), initial=0) > 0
        if may_have_names and (is_outlier or self.sheet.get_cells(self.rows[0]) in map(list, ("01", "012"))):
            raise self.sheet.make_error(self.rows[0], "may be names or data; pass --header-rows 1 or 0")
        has_index = self.key not in self.numeric or (classify_order(keys) and np.isnan(keys).sum() < 16)
        labels = {*chain(*self.sample[: len(self.sample) // 2 + 1])}

        def is_data(position: int) -> bool:
            cells = self.sheet.get_cells(self.rows[position])
            is_unindexed = has_index and not cells[self.key] and len(cells) > 1
            return not is_unindexed and not any(map(SUMMARY.fullmatch, {*cells} - labels))

        positions = range(may_have_names and is_header, len(self.rows))
        start, last = (next(filter(is_data, each), 0) for each in (positions, reversed(positions)))
        self.rows, self.numbers = self.rows[start : last + 1], self.numbers[start : last + 1]

    def _find_header(self) -> tuple[int | None, list[str]]:
        """The row above the data with one name per column, or per filled column: no setting, units last."""
        columns, candidates = range(len(self.types)), []
        filled = [c for c in columns if c in self.numeric or self.sheet.get_cell(self.rows[0], c)]
        above = ((index, self.sheet.get_text(index)) for index in range(self.rows[0])[::-1])
        for index, text in islice((row for row in above if re.search(r"\w", row[1])), 3):
            cells = [cell.lstrip("#% ").rstrip(",") for cell in self.sheet.get_cells(index)]
            phrases = re.split(r"\s\s+|\t", re.sub(r"^[#%](\w\s)?", "", text).strip())
            leading = [] if self.sheet.delimiter == " " or SHIFTED.search(text) else cells[: filled[-1] + 1]
            pairs = product((columns, filled), (cells, [*filter(None, cells)], phrases, leading))
            names = next((dict(zip(c, n, strict=True)) for c, n in pairs if len(c) == len(n)), {})
            if not names or re.match(r"[^\t]*[=:](\t|$)|[^\t]+\t\d+\.\d+$", "\t".join(names.values())):
                break
            rank = len({*names.values()} - {""}), -index if all(map(UNIT.fullmatch, cells)) else index
            candidates.append((rank, index, names))
        _, index, names = max(candidates, default=(0, None, {}))
        return index, [names.get(column) or str(column + 1) for column in columns]


def _infer_types(sample: list[list[str]]) -> tuple[list[str], int]:
    """The type of each column, and the key: the first column of numbers or positions that is mostly full."""
    weights = Counter(len(row) for row in sample for cell in row if get_type(cell) in ("number", "position"))
    width, types, counts = max(weights, key=weights.__getitem__, default=0), [], []
    for cells in zip(*(cells for cells in sample if len(cells) == width), strict=True):
        scores = Counter(map(get_type, cells))
        kind = max(("number", "position"), key=scores.__getitem__)
        total = max(scores[kind], len({*filter(QUANTITY.fullmatch, cells)}))
        types.append(kind if total and 3 * total >= scores["text"] else "text")
        counts.append(scores[kind] * (types[-1] == kind))
    if "number" not in types or not any(counts):
        raise ValueError("try --encoding utf-16 or --delimiter: as read, it has no column of numbers")
    return types, next(column for column, total in enumerate(counts) if 2 * total >= max(counts))


def classify_order(values: np.ndarray) -> int:
    """EVEN for an index, a counter or a sweep; STEADY for a clock or a calibrated axis; MONOTONE; or 0."""
    values = values[:SAMPLE_SIZE][np.isfinite(values[:SAMPLE_SIZE])]
    if len(steps := np.diff(values)[changes := np.flatnonzero(np.diff(values))]) < 2:
        return 0
    is_even = np.isclose(abs(np.diff(values)), np.median(abs(steps)), 0.02, 0).mean() >= 0.9
    if is_even and np.mean(np.sign(steps[1:]) == np.sign(steps[:-1])) > 0.5:
        return EVEN
    steps *= np.sign(np.sign(steps).sum())
    is_reversal = (steps < 0) & (steps > -4 * np.median(steps))  # a longer step back is a restart
    if len(values) < 8 or np.mean(steps > 0) <= 0.75 or is_reversal.mean() > 0.01:
        return 0
    shortest, longest = np.quantile(np.diff(changes), [0.25, 0.75])  # runs of one value
    slowest, fastest = np.quantile(abs(np.diff(values[:: 1 + len(values) // 16])), [0.25, 0.75])
    is_smooth = len(steps) < 3 or np.quantile(abs(np.diff(np.log(abs(steps)), 2)), 0.75) < 0.1
    return STEADY if longest <= 1.25 * shortest + 1 and (is_smooth or fastest < 1.25 * slowest) else MONOTONE
