"""Chooses the columns of samples and the axis of a data block."""

import re
from datetime import datetime, timedelta

import numpy as np

from jaxhmt.cli.formats.data import Axis, ReadOptions
from jaxhmt.cli.formats.table_layout import EVEN, MONOTONE, SAMPLE_SIZE, STEADY, Block, classify_order

SENTINELS = (-9999, -999, 9999, -32768, 65535)
MAX_LABELS = {"text": 64, "number": 8, "position": 0}  # longer cycles of numbers are hours or months


def find_columns(block: Block, name: str) -> range:
    """The column with that `name` in any case, or the columns with that number or range of numbers."""
    for normalize in str, str.casefold:
        if (names := list(map(normalize, block.names))).count(normalize(name)) == 1:
            return range(first := names.index(normalize(name)), first + 1)
    match = re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", name)
    if match and int(match[1]) <= (last := int(match[2] or name)) <= len(block.names):
        return range(int(match[1]) - 1, last)
    raise ValueError(f"no single column is named {name!r}; give a number, or one of {block.names[:20]}")


def choose_columns(block: Block, options: ReadOptions, is_series: bool) -> list[int]:
    """Those that `options` name, or else the numeric columns that are measurements."""
    if options.columns:
        return sorted({column for name in options.columns for column in find_columns(block, name)})
    if is_series and block.key in block.numeric and len(block.numeric) > len(block.rows):
        raise ValueError("it has more columns than rows: pass --rows if each row is a signal, or --columns")
    excluded = {find_columns(block, n)[0] for n in (options.label_column, options.axis) if n and n != "none"}
    measured, codes = (_classify_series if is_series else _classify_positions)(block, excluded, options)
    if not measured:
        raise ValueError("its numbers all look like times, flags or codes; name the samples with --columns")
    if codes:
        runs = np.split(np.add(measured, 1), np.flatnonzero(np.diff(measured) > 1) + 1)
        value = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        listed = ", ".join(f"{block.names[column]} (column {column + 1})" for column in codes[:20])
        raise ValueError(f"{listed} may hold measurements or codes; for codes, pass --columns {value}")
    return measured


def _classify_series(block: Block, excluded: set[int], options: ReadOptions) -> tuple[list[int], list[int]]:
    """The measurements and the possible codes, when each column is a series."""
    measured, curves, codes = [], [], []
    for column, values in zip(block.numeric, block.numbers.T, strict=True):
        sample = values[:: 1 + len(values) // SAMPLE_SIZE]
        sample = sample[~np.isnan(sample) & ~np.isin(sample, [*SENTINELS, *(options.missing_values or ())])]
        is_flag = len(np.unique(sample)) < 3 and np.isfinite(sample).all()
        is_setting = np.count_nonzero(~np.isnan(values)) < min(32, len(values) / 4)
        is_padded = any(re.fullmatch(r"0\d+", cells[column]) for cells in block.sample)
        if column in excluded or is_flag or is_setting or is_padded:
            continue
        order, is_axis = classify_order(values), column == block.key and len(block.names) > 1
        if not order and len(values) > 32 and EVEN in map(classify_order, (values[::2], values[1::2])):
            raise ValueError(f"column {column + 1} alternates an axis with samples; put them in two columns")
        if order < (MONOTONE if is_axis else STEADY):
            (codes if _may_be_code(sample) else measured).append(column)
        elif order != EVEN and not is_axis:
            curves.append(column)
    block.warnings += [f"column {c + 1} is kept as a clock; --columns selects it" for c in curves if measured]
    return (measured, codes) if measured else (codes[:1] or curves, codes[1:])


def _classify_positions(block: Block, excluded: set[int], _: ReadOptions) -> tuple[list[int], list[int]]:
    """The measurements and the possible codes, when each row is a series or a line of an image."""
    columns = np.setdiff1d(block.numeric, [*excluded])
    values = np.nan_to_num(block.numbers[:32, np.isin(block.numeric, columns)], posinf=0)
    if classify_order(values[:, 0]) > classify_order(values[:, 1 % len(columns)]):
        columns, values = columns[1:], values[:, 1:]
    is_integer, steps = ~(values % 1).any(0), np.median(abs(np.diff(values)), 0)
    is_code = is_integer & (np.ptp(values, 0) > 0) & (is_integer.mean() < 0.5)
    is_code[0] |= len(steps) > 2 and steps[0] > 10 * steps[1:].max() > 0
    return columns[~is_code].tolist(), columns[is_code].tolist()


def find_axis(block: Block, kept: list[int], matrix: np.ndarray, name: str | None) -> Axis | None:
    """The column `name`, or else the first ordered column of `kept` with the fewest repeats and turns."""
    axes = []
    for column in find_columns(block, name) if name else kept:
        head = (coordinates := _read_coordinates(block, column))[:SAMPLE_SIZE].astype(float)
        if len(head) and not np.isinf(head).any() and (name or classify_order(head)):
            signs = np.sign(np.diff(head))
            if name or block.key in block.numeric or column not in block.numeric or np.mean(signs != 0) > 0.9:
                axes.append((np.mean(abs(signs) > 0) < 0.5, 1 in signs and -1 in signs, column, coordinates))
    if name and not axes:
        raise ValueError(f"--axis {name} must name a column of numbers or ISO 8601 timestamps")
    *_, index, coordinates = min(axes, default=(None, np.arange(256)))
    for column in {*kept} - {index}:
        labels = np.array([block.sheet.get_cell(row, column) for row in block.rows[:256]])
        is_label = len({*labels}) <= min(len(labels) / 4, MAX_LABELS[block.types[column]])
        if is_label and _is_interleaved(labels, matrix[:256], coordinates[: len(labels)]):
            raise ValueError(f"{block.names[column]!r} interleaves series; sort by it, or pass --axis none")
    breaks = find_jumps(coordinates, ratio=4.5, rank=27)  # a high rank, so that weekends set the scale
    breaks = breaks if len(breaks) < 3 + len(coordinates) / 32 else []
    return None if index is None else Axis(block.names[index], coordinates, breaks)


def _read_coordinates(block: Block, column: int) -> np.ndarray:
    if column in block.numeric:
        return block.numbers[:, block.numeric.index(column)]
    times = (datetime.fromisoformat(block.sheet.get_cell(row, column)) for row in block.rows)
    try:
        return np.fromiter((t.replace(tzinfo=None) - (t.utcoffset() or timedelta()) for t in times), "M8[us]")
    except ValueError:
        return np.empty(0)


def _may_be_code(values: np.ndarray) -> bool | np.bool:
    """Whether integers, or a few frequent levels, lie off a grid, are uniformly random or form long runs."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not 2 < len(levels) <= len(values) / 8 or ((levels % 1).any() and not len(levels) <= 8 <= min(counts)):
        return False
    is_on_grid = 2 * np.unique_counts(np.log(np.diff(levels)).round(1)).counts.max() >= len(levels)
    run_length = np.count_nonzero(values) / np.count_nonzero(values[np.roll(values, 1) != values])
    return not is_on_grid or (counts.max() < 1.5 * counts.min() and run_length < 2) or run_length >= 8


def _is_interleaved(labels: np.ndarray, values: np.ndarray, coordinates: np.ndarray) -> bool:
    """Whether alternating `labels` share `coordinates`, or separate `values` into smoother series."""
    is_change, order = labels[1:] != labels[:-1], np.argsort(labels, kind="stable")
    mixed, grouped = (np.nansum(abs(np.diff(x, axis=0)), 0) for x in (values, values[order]))
    is_simultaneous = np.mean(is_change & (coordinates[1:] == coordinates[:-1])) > 0.4
    return bool(is_simultaneous or (is_change.mean() > 0.4 and (mixed > 2 * grouped).any()))


def find_jumps(coordinates: np.ndarray, ratio: float, rank: int) -> list[int]:
    """The indices that follow a step over `ratio` times that of `rank` among 32 nearby nonzero steps."""
    steps = abs(np.diff(coordinates).astype(np.float32))
    steps[(steps == steps[:1] + 40) & (coordinates[1:].astype(float) % 100 < steps[:1])] -= 40  # HHMM clock
    steps = steps[is_jump := steps > 0]
    windows = np.r_[steps, np.resize(steps[-32:][::-1], -len(steps) % 32)].reshape(-1, 32)
    is_jump[is_jump.copy()] = (windows > ratio * np.sort(windows)[:, [rank]]).ravel()[: len(steps)]
    return (np.flatnonzero(is_jump) + 1).tolist()
