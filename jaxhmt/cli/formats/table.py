"""Tables: reads the samples of the data block, and splices new ones into the original text."""

from itertools import batched, chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxhmt.cli.formats.data import Data, ReadOptions, Samples, require_ndim, squeeze_channel_axis
from jaxhmt.cli.formats.sheet import Batches, Sheet, quote_cell, write_batches, write_rows
from jaxhmt.cli.formats.table_columns import choose_columns, find_axis, find_columns, find_jumps
from jaxhmt.cli.formats.table_layout import Block


def read(path: Path, options: ReadOptions) -> Data:
    block = Block(sheet := Sheet(path, options), options)
    ndim = require_ndim(options, *((1,) if options.rows else (1, 2)))
    is_series = ndim == 1 and not options.rows
    matrix = block.get_numbers(columns := choose_columns(block, options, is_series))
    kept = sorted({*range(len(block.names))} - {*columns})
    axis = find_axis(block, kept, matrix, options.axis) if is_series and options.axis != "none" else None
    array, has_channels = squeeze_channel_axis(matrix) if is_series else (matrix, False)
    is_empty, along = np.isnan(array) & np.signbit(array) & (ndim == 1), 0 if is_series else 1
    no_data = np.minimum.accumulate(is_empty, along)
    no_data |= np.flip(np.minimum.accumulate(np.flip(is_empty, along), along), along)
    uneven = sorted({*find_jumps(axis.coordinates, ratio=1.75, rank=15)} - {*axis.breaks}) if axis else []
    lines = [sheet.get_line_number(block.rows[position]) for position in (0, -1, *uneven[:1])]
    warnings = block.warnings + [f"the axis jumps at line {n}, but is taken as uniform" for n in lines[2:]]
    label_columns = find_columns(block, options.label_column)[:1] if options.label_column else ()
    if "" in (labels := [sheet.get_cell(index, column) for column in label_columns for index in block.rows]):
        raise sheet.make_error(block.rows[labels.index("")], "the label is empty")
    facts = {"columns": [block.names[c] for c in columns], "kept": [block.names[c] for c in kept]}
    facts |= {"lines": lines[:2]} | ({"axis": axis.name} if axis else {})

    def write(file: BinaryIO, new: Samples) -> list[str]:
        return write_batches(file, _splice_samples(block, columns, matrix, new.reshape(matrix.shape)), sheet)

    append = (lambda file, new: write_batches(file, _append_labels(block, new), sheet)) if is_series else None
    return Data(array, ndim, has_channels, write, append, labels or None, facts, warnings, no_data, axis=axis)


def write_plain(file: BinaryIO, values: Samples) -> list[str]:
    return write_rows(file, (list(map(str, row)) for row in values.reshape(len(values), -1)))


def _splice_samples(block: Block, columns: list[int], old: Samples, new: Samples) -> Batches:
    """Every row, with each changed value written to seven digits of its column's variation."""
    is_changed = (new != old) & ~np.isnan(new)
    low, high = (f.reduce(new, 0, float, where=is_changed, initial=np.nan) for f in (np.fmin, np.fmax))
    offsets = np.divide(np.fmax(-low, high), high - low, out=np.full(len(columns), 1e8), where=high > low)
    specs = [f".{digits:.0f}g" for digits in np.clip(7 + np.ceil(np.log10(offsets)), 7, 17)]
    for number, rows in enumerate(batched(block.sheet.iterate_rows(), block.sheet.batch_size, strict=False)):
        start = number * block.sheet.batch_size
        first, stop = np.searchsorted(block.rows, np.array([start, start + len(rows)], block.rows.dtype))
        positions, indices = np.nonzero(is_changed[first:stop])
        changes = block.rows[first + positions] - start, indices, new[first + positions, indices]
        for row, index, value in zip(*map(np.ndarray.tolist, changes), strict=True):
            text, cell = format(value, specs[index]).replace(".", block.mark), rows[row][columns[index]]
            if block.mark == block.sheet.delimiter or '""' in cell:
                text, cell = f'"{text}"', cell.replace('"', "")
            rows[row][columns[index]] = cell.replace(cell.strip(' \t\r\n"'), text, 1)
        yield rows


def _append_labels(block: Block, labels: Samples) -> Batches:
    """Every row, with one more cell in the header and the data rows."""
    added = chain([(block.header, "segment")][block.header is None :], zip(block.rows, labels, strict=True))
    (index, label), padding = next(added), " " * (block.sheet.delimiter == " ")
    for row, cells in enumerate(block.sheet.iterate_rows()):
        if row == index:
            body = cells[-1].rstrip("\r\n")
            cell = padding + quote_cell(str(label)) + cells[-1][len(body) :]
            cells[-1:] = [body, *[""] * (len(block.names) - len(cells)), cell]
            index, label = next(added, (None, ""))
        yield [cells]
