"""Tables as instruments and people save them give the right samples, or an error that names the cause."""

import csv
import io
import re
import tracemalloc

import numpy as np
import pytest

from jaxhmt.cli import formats
from jaxhmt.cli.formats import sheet
from jaxhmt.cli.formats.data import ReadOptions

LEFT = [1.25, -2.5, 0.125, 1234.5, 3.05, -0.75, 8.0, 2.25, -1.5, 4.5]
RIGHT = [7.5, 3.0, 4.75, -1.0, 2.5, 9.25, -3.5, 0.5, 6.0, 1.75]
HEADER = "t,note,left,right\n"
LINES = [f"{row / 2},café {row},{LEFT[row]},{RIGHT[row]}\n" for row in range(10)]
BODY = "".join(LINES)
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
DATED = "when,left\n" + "".join(f"2024-01-{day:02},{left}\n" for day, left in enumerate(LEFT, 1))
COLUMN = "".join(f"{left}\n" for left in LEFT)

INDEX = np.arange(400)
RANDOM = np.random.default_rng(0)
SIGNAL = (np.sin(INDEX / 20) + RANDOM.normal(0, 0.1, 400)).round(3)
MINUTES = np.datetime64("2026-03-01T00:00:00") + INDEX * np.timedelta64(1, "m")
HOURS = MINUTES[0] + INDEX * np.timedelta64(1, "h")
SPECTRA = RANDOM.normal(size=(12, 32)).round(3)


def format_table(*columns, header=None, delimiter=","):
    rows = [delimiter.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "".join(f"{row}\n" for row in ([] if header is None else [header]) + rows)


def write_bytes(writer, values):
    file = io.BytesIO()
    writer(file, values)
    return file.getvalue()


@pytest.fixture
def read_table(tmp_path):
    def read_table(content, **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return formats.read(tmp_path / "t.csv", ReadOptions(**{"max_samples": 10**7} | options))

    return read_table


VARIANTS = {
    "clean": CLEAN,
    "no header": BODY,
    "no final line end": CLEAN.rstrip(),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "windows-1252": CLEAN.encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded bars": CLEAN.replace(",", " | "),
    "spaces": "# " + CLEAN.replace("café ", "café").replace(",", "  "),
    "decimal commas": GERMAN,
    "decimal commas and spaces": GERMAN.replace("café ", "café").replace(";", " "),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "no-break space in windows-1252": GERMAN.replace("1234,5", "1\xa0234,5").encode("cp1252"),
    "quoted decimal commas": "".join(f'"{line.replace(";", '","')}"\n' for line in GERMAN.splitlines()),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "fortran exponents": HEADER + re.sub(r",(-?[\d.]+)", r",\1D+00", BODY),
    "titles": "Run 2.1\nRate,360\n,,,\n" + CLEAN,
    "setting in a numeric column": "Export,,5,\n" + CLEAN,
    "rule of dashes": HEADER + "---,----,----,-----\n" + BODY,
    "units": HEADER + "s,,mV,-\n" + BODY,
    "blank rows": HEADER + "\n" + LINES[0] + ",,,\n  \n" + "".join(LINES[1:]) + "\n\n",
    "comments": CLEAN.replace(LINES[4], "# marker\n% 1,2,3,4\n" + LINES[4]),
    "statistics": CLEAN + "Min,,-2.5,-3.5\nStdDev,,1.5,2.5\nEnd of report\n",
    "statistics without a time": CLEAN + f",,{sum(LEFT)},{sum(RIGHT)}\n,Spread,1.5,2.5\n",
    "truncated last line": CLEAN + "5.0,café 10,1.",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "semicolons in text": CLEAN.replace("café ", "café;"),
    "quoted line ends": CLEAN.replace("café 3", '"a, ""b""\n1,2,3,4\n"'),
    "unclosed quote": CLEAN.replace("café 3", '"café 3'),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_variants_give_the_same_samples_and_round_trip(read_table, content):
    data = read_table(content)
    np.testing.assert_array_equal(data.values, np.transpose([LEFT, RIGHT]))
    assert write_bytes(data.write, data.values) == (
        content if isinstance(content, bytes) else content.encode()
    )
    rewritten = read_table(write_bytes(data.write, data.values[::-1]))
    np.testing.assert_array_equal(rewritten.values, data.values[::-1])
    assert rewritten.facts == data.facts


SPECTRUM = format_table(INDEX + 100.5, SIGNAL, delimiter="\t")
SETTINGS = ["Record Length,4.0e2", "Interval,4.0e-6", ",", "Source,CH1", "Scale,0.5", "Offset,0.25"]
EXPORTS = {
    "one column": format_table(SIGNAL, header="Rail 3.3 V"),
    "one column with decimal commas": format_table(SIGNAL, header="Wert").replace(".", ","),
    "comment header": "#Exposure=\t5\n#Note=\t\n#Started=\t01.02.2020 10:00\n" + SPECTRUM,
    "double tab in the header": "#Shift\t\t#Counts\n" + SPECTRUM,
    "settings footer": "KIND\tspectrum\nDATA\n" + SPECTRUM + "\n[Settings]\nSlit\t50 um\nRepeats\t4\n",
    "signed quantity in the footer": SPECTRUM + "-----\nCCD temperature\t-69.0 C\n",
    "long preamble": "".join(f"Setting número {n} : {n}.5, on\n" for n in range(900)) + SPECTRUM,
    "row count above the data": "400\n" + SPECTRUM,
    "row of zeros in the preamble": "Run 7\n0\t0\n(F12.5,E16.6)\n" + SPECTRUM,
    "numeric channel name": format_table(INDEX / 1e3, SIGNAL, header="x-axis,1\nsecond,Volt"),
    "settings beside the data": format_table(SETTINGS + [","] * 394, [""] * 400, INDEX / 1e3, SIGNAL),
    "empty first column": format_table([""] * 400, SIGNAL, header="Samples,400\nEnd,of header\nX,Volts"),
    "pandas index": format_table(INDEX, SIGNAL, header=",0"),
    "numeric name beside dates": format_table(MINUTES, SIGNAL, header="Rate,360\nwhen,450"),
    "wavelengths with units": format_table([f"{n}nm" for n in INDEX], SIGNAL, header="Lux,7.5") + "CRI,98.5",
    "total below text labels": format_table([f"S{n}" for n in INDEX], SIGNAL) + "Total,55.5\n",
    "flags and padded codes": format_table([f"{n * 7 % 5:03}" for n in INDEX], INDEX // 7 % 2, SIGNAL),
    "calendar columns": format_table(INDEX // 24 + 1, INDEX % 24, SIGNAL),
    "date and time columns": format_table(HOURS, SIGNAL).replace("T", ","),
    "spaces in dates": format_table([f"1/{n + 1}/2024 1:00 PM" for n in INDEX], SIGNAL, delimiter=", "),
    "pixels and wavelengths": format_table(INDEX, (500 + INDEX / 3 - INDEX**2 / 1e4).round(2), SIGNAL),
    "second clock with jitter": format_table(INDEX, 10 * INDEX + RANDOM.integers(-2, 3, 400), SIGNAL),
    "rounded times": format_table((INDEX / 250).round(2), SIGNAL),
    "irregular times": format_table(RANDOM.exponential(size=400).cumsum().round(3), SIGNAL),
    "voltage sweep": format_table(abs(INDEX % 100 - 50) / 100, SIGNAL),
}


@pytest.mark.parametrize("content", EXPORTS.values(), ids=EXPORTS)
def test_exports_yield_their_signal_and_keep_their_bytes(read_table, content):
    data = read_table(content)
    np.testing.assert_array_equal(data.values, SIGNAL)
    assert write_bytes(data.write, data.values) == content.encode()


def test_a_windows_1252_header_does_not_disturb_dialect_detection(read_table):
    content = "Versión 1234567890, 1234567890\n" + SPECTRUM.replace(".", ",")
    np.testing.assert_array_equal(read_table(content.encode("cp1252")).values, SIGNAL)


@pytest.mark.parametrize(
    "header", ["#,left", "Lab 3, east, upstairs\nDevice,probe\nstep,left", "step,left\n-,mV", "#step,,#left"]
)
def test_names_are_found_among_settings_and_units(read_table, header):
    assert read_table(format_table(range(10), LEFT, header=header)).facts["columns"] == ["left"]


@pytest.mark.parametrize(
    ("header", "delimiter", "expected"),
    [
        ("#L Two theta  left  right", " ", ["left", "right"]),
        ("#L\tt\tleft\tright", "\t", ["left", "right"]),
        ("t,  left,  right", " ", ["left", "right"]),
        ("t\tleft\tright", "\t\t", ["left", "right"]),
        ("Lag time (s)   left   right", "\t", ["left", "right"]),
        ("Time (s) left right", " ", ["2", "3"]),
        ("Time, s,left,right", ",", ["2", "3"]),
        ("left,right", ",", ["2", "3"]),
        ("t,left,right,Start,Increment", ",", ["left", "right"]),
    ],
)
def test_names_are_never_shifted(read_table, header, delimiter, expected):
    content = format_table(range(10), LEFT, RIGHT, header=header, delimiter=delimiter)
    assert read_table(content).facts["columns"] == expected


def test_a_header_without_a_name_for_the_row_labels_gives_no_names(read_table):
    content = format_table([f"r{n}" for n in INDEX], SIGNAL, ["a"] * 400, header="value,group")
    assert read_table(content).facts["columns"] == ["2"]


def test_a_setting_above_the_data_is_not_a_header(read_table):
    content = format_table([f"{n}nm" for n in INDEX], SIGNAL, header="Exposure,92.000")
    assert read_table(content).facts["columns"] == ["2"]


MEASUREMENTS = {
    "sparse counts": np.where(INDEX % 50 == 7, INDEX % 3 + 1, 0),
    "adc counts": (512 + 100 * SIGNAL).astype(int),
    "shifted adc counts": 16 * (30 + 3 * SIGNAL).astype(int),
    "photon counts": RANDOM.poisson(0.8, 400),
    "photon counts with a sentinel": np.where(INDEX % 97 == 5, -9999, RANDOM.poisson(0.8, 400)),
    "saturated fraction": np.where(INDEX % 90 == 7, 0.9 + INDEX**2 / 2e6, 1),
    "temperature": (20 + SIGNAL / 4).round(1),
    "integer temperature": (20 + 2 * SIGNAL).round().astype(int),
    "monotone curve": (np.exp(INDEX / 150) + RANDOM.normal(0, 1e-3, 400)).round(5),
}


@pytest.mark.parametrize("values", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_ordinary_measurements_need_no_option(read_table, values):
    for content in format_table(values), format_table(INDEX + 1, values), format_table(MINUTES, values):
        np.testing.assert_array_equal(read_table(content).values, values)
    np.testing.assert_array_equal(read_table(format_table(INDEX, values, SIGNAL)).values.T, [values, SIGNAL])


@pytest.mark.parametrize("name", ["hr", "Id (A)", "time", "label"])
def test_a_name_does_not_exclude_a_column(read_table, name):
    assert read_table(format_table(INDEX, SIGNAL, header=f"timer,{name}")).facts["columns"] == [name]


CODES = {
    "device ids": RANDOM.choice([1041, 1777, 2203], 400),
    "stages": np.repeat([0, 1, 2, 3, 2, 1, 4, 2], [30, 70, 45, 20, 90, 35, 60, 50]),
    "status": RANDOM.choice([0, 0, 0, 1, 4, 192], 400),
    "fractional settings": np.repeat([0.0049, 0.0047, 0.0092, 0.018], 100),
    "overlapping settings": np.array([0.0049, 0.0047, 0.0092, 0.018])[(INDEX + INDEX % 2 * 30) // 108],
    "nearly constant count": 14 - (INDEX == 90) - 2 * (INDEX == 200),
    "classes": RANDOM.permutation(INDEX % 4),
}


@pytest.mark.parametrize("codes", CODES.values(), ids=CODES)
def test_possible_codes_are_refused_with_the_columns_to_pass(read_table, codes):
    content = format_table(INDEX, SIGNAL, -SIGNAL, codes, 2 * SIGNAL, header="t,a,b,c,d")
    with pytest.raises(ValueError, match=r"^c \(column 4\).*--columns 2-3,5$"):
        read_table(content)
    assert read_table(content, columns=["2-3", "5"]).facts["columns"] == ["a", "b", "d"]


def test_a_sentinel_is_read_as_stored_and_leaves_flags_and_the_decimal_mark_alone(read_table):
    values, flags = (np.where(INDEX == 77, -9999, each) for each in (SIGNAL + 20, INDEX // 7 % 2))
    cells = ["-9999" if value < 0 else f"{value:.3f}" for value in values]
    np.testing.assert_allclose(read_table(format_table(INDEX, cells, flags, delimiter="\t")).values, values)


@pytest.mark.parametrize(
    ("times", "labels", "offsets"),
    [(INDEX // 2, ["A", "B"], [0, 0]), (INDEX, ["A", "B"], [4, 0]), (INDEX // 2, [1, 2], [4, 0])],
)
def test_interleaved_sensors_are_refused(read_table, times, labels, offsets):
    content = format_table(times, labels * 200, SIGNAL + offsets * 200, header="t,sensor,value")
    with pytest.raises(ValueError, match=r"'sensor' interleaves.*--axis none"):
        read_table(content)
    assert read_table(content, axis="none").axis is None


AXES = {
    "ascending": (INDEX + 50 * (INDEX >= 150), [150]),
    "descending": ((9000 - 1.1 * INDEX - 5000 * (INDEX >= 150)).round(1), [150]),
    "non-uniform": ((3 * INDEX - INDEX**2 / 400 + 20 * (INDEX >= 390)).round(3), [390]),
    "restarting clock": (10 * (INDEX % 250) + RANDOM.integers(0, 2, 400), [250]),
    "hhmm clock": (INDEX // 60 * 100 + INDEX % 60 + 300 * (INDEX >= 180), [180]),
    "hhmm clock in steps of five": (INDEX // 12 * 100 + INDEX % 12 * 5, []),
    "timestamps": (MINUTES + (INDEX >= 150) * np.timedelta64(3, "D"), [150]),
}


@pytest.mark.parametrize(("coordinates", "breaks"), AXES.values(), ids=AXES)
def test_the_axis_breaks_at_jumps_and_restarts(read_table, coordinates, breaks):
    data = read_table(format_table(coordinates, SIGNAL, header="x,y"))
    assert (data.axis.name, data.axis.breaks, data.warnings) == ("x", breaks, [])
    np.testing.assert_array_equal(data.axis.coordinates, coordinates)
    np.testing.assert_array_equal(data.values, SIGNAL)


@pytest.mark.parametrize(
    ("coordinates", "line"),
    [
        (INDEX + 2 * (INDEX >= 150), 151),
        (np.busday_offset("2024-01-01", INDEX), 6),
        (INDEX + INDEX // 8 * 16, 9),
    ],
    ids=["two missing rows", "business days", "business hours"],
)
def test_small_or_recurring_jumps_are_a_warning(read_table, coordinates, line):
    data = read_table(format_table(coordinates, SIGNAL))
    assert data.axis.breaks == []
    assert f"jumps at line {line}," in data.warnings[0]


def test_only_a_column_that_keeps_advancing_is_the_axis_beside_a_time(read_table):
    times = [f"{n // 60:02}:{n % 60:02}" for n in INDEX]
    total = np.clip(INDEX - 100, 0, 250) / 8
    content = format_table(times, total, SIGNAL, header="time,total,y")
    assert read_table(content, columns=["y"]).axis is None
    assert read_table(content, axis="total").axis.name == "total"
    assert read_table(format_table(times, INDEX, SIGNAL, header="time,elapsed,y")).axis.name == "elapsed"


def test_a_change_of_utc_offset_is_no_jump(read_table):
    local = MINUTES + (INDEX >= 150) * np.timedelta64(1, "h")
    axis = read_table(format_table([f"{t}+0{int(n >= 150)}:00" for n, t in enumerate(local)], SIGNAL)).axis
    np.testing.assert_array_equal(axis.coordinates, MINUTES)


def test_the_axis_option_overrides_the_choice(read_table):
    content = format_table(INDEX % 256, INDEX / 4, SIGNAL, ["a"] * 400, header="packet,t,y,note")
    assert read_table(content).axis.name == "t"
    assert read_table(content, axis="1").axis.breaks == [256]
    assert read_table(content, axis="none").facts["columns"] == ["y"]
    with pytest.raises(ValueError, match="--axis note must"):
        read_table(content, axis="note")


def test_skipped_rows_are_a_warning(read_table):
    assert "1 blank or comment rows" in read_table(COLUMN.replace("3.05", "")).warnings[0]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (
            SPECTRUM + "\nFit\n" + format_table(LEFT, RIGHT, LEFT, delimiter="\t"),
            "line 403,.* 10 numeric rows",
        ),
        (CLEAN.replace("1.25,", ""), "line 2,.* 1 numeric rows"),
        (
            format_table(INDEX, SIGNAL, INDEX + SIGNAL**2, header="t,y,drift"),
            "column 3 is kept.*--columns",
        ),
    ],
    ids=["second block", "short first row", "drifting column"],
)
def test_numbers_that_may_be_unread_samples_are_a_warning(read_table, content, warning):
    (actual,) = read_table(content).warnings
    assert re.match(warning, actual)


@pytest.mark.parametrize("gap", ['""', "NaN", "-nan", "n/a", "#DIV/0!"])
def test_gaps_are_filled_except_empty_cells_at_an_end(read_table, gap):
    for content in (CLEAN, DATED, "value\n" + COLUMN):
        data = read_table(content.replace("1.25", gap).replace("3.05", gap))
        assert np.flatnonzero(np.isnan(data.values.reshape(10, -1)[:, 0])).tolist() == [0, 4]
        assert np.flatnonzero(data.no_data).tolist() == ([0] if gap == '""' else [])
        output = write_bytes(data.write, np.where(np.isnan(data.values) & ~data.no_data, 9.5, data.values))
        first, interior = (gap, '"9.5"') if gap == '""' else ("9.5", "9.5")
        assert output.decode() == content.replace("1.25", first).replace("3.05", interior)


@pytest.mark.parametrize("gap", ["-", "---"])
def test_dashes_are_a_gap_in_a_row_but_not_as_a_rule(read_table, gap):
    assert np.argwhere(np.isnan(read_table(CLEAN.replace("3.05", gap)).values)).tolist() == [[4, 0]]
    np.testing.assert_array_equal(read_table(f"value\n{gap}\n{COLUMN}").values, LEFT)


@pytest.mark.parametrize("short_index", [0, 1])
def test_a_short_column_keeps_its_length(read_table, short_index):
    columns = [SIGNAL, SIGNAL]
    columns[short_index] = [*SIGNAL[:150], *[""] * 250]
    data = read_table(format_table(*columns))
    np.testing.assert_array_equal(data.no_data[:, short_index], INDEX >= 150)
    assert not data.no_data[:, 1 - short_index].any()
    lines = write_bytes(data.write, data.values + 1).decode().splitlines()
    assert [line.split(",")[short_index] for line in lines[150:]] == [""] * 250


def test_columns_of_three_lengths_keep_every_row(read_table):
    data = read_table(
        format_table(*([*SIGNAL[:length], *[""] * (400 - length)] for length in (100, 250, 400)))
    )
    assert (~data.no_data).sum(0).tolist() == [100, 250, 400]


def test_the_longest_row_keeps_all_its_samples(read_table):
    cells = np.tile(SIGNAL, (200, 1)).astype(str)
    cells[np.arange(200) != 123, 300:] = ""
    data = read_table(format_table(*cells.T), rows=True)
    np.testing.assert_array_equal(data.no_data, cells == "")


def test_only_changed_cells_are_rewritten(read_table):
    table = 'Titel\n\r\nZeit;Ort;Wert (µV)\r\n0,50;"a;b"; "7,25" \r\n\r\n1,00;007;-3,00\r\n1,50;;  1,5'
    for encoding in ("utf-8-sig", "cp1252"):
        data = read_table(table.encode(encoding), columns=["3"])
        expected = table.replace("7,25", "9,75").replace("  1,5", "  2,5").encode(encoding)
        assert write_bytes(data.write, np.array([9.75, -3, 2.5])) == expected


def test_a_large_offset_keeps_its_digits(read_table):
    values = 5e8 + np.array(RIGHT) / 7
    output = write_bytes(read_table(COLUMN).write, values)
    np.testing.assert_allclose(read_table(output).values, values, rtol=0, atol=1e-6)


@pytest.mark.parametrize("delimiter", [";", "  "])
def test_labels_are_appended_as_a_column(read_table, delimiter):
    content = "Run\n" + format_table(INDEX, SIGNAL, header=f"t{delimiter}y", delimiter=delimiter) + "End\n"
    output = write_bytes(
        read_table(content.replace("\n", "\r\n")).write_labels, np.repeat(["a,b", "=c"], 200)
    )
    added = ["", "segment", *['"a,b"'] * 200, *["'=c"] * 200, ""]
    lines = zip(content.splitlines(), added, strict=True)
    assert output.decode() == "".join(f"{line}{delimiter[0] * bool(cell)}{cell}\r\n" for line, cell in lines)


@pytest.mark.parametrize("names", [900 + 2 * np.arange(32), (900 + np.arange(32) ** 1.1).round(2), range(32)])
def test_a_numeric_header_is_not_an_example(read_table, names):
    content = format_table(["a", "b"] * 6, *SPECTRA.T, header=",".join(["label", *map(str, names)]))
    data = read_table(content, rows=True, label_column="label")
    assert data.labels == ["a", "b"] * 6
    np.testing.assert_array_equal(data.values, SPECTRA)


def test_an_index_is_not_the_first_sample_of_a_row(read_table):
    np.testing.assert_array_equal(read_table(format_table(range(12), *SPECTRA.T), rows=True).values, SPECTRA)


@pytest.mark.parametrize("samples", [SPECTRA, (500 + 10 * SPECTRA).round()], ids=["floats", "integers"])
def test_a_possible_id_before_the_samples_of_a_row_is_refused(read_table, samples):
    content = format_table([7140, 1002, 6960, 3073, 9511, 2059] * 2, *samples.T)
    with pytest.raises(ValueError, match=r"--columns 2-33$"):
        read_table(content, rows=True)
    np.testing.assert_array_equal(read_table(content, rows=True, columns=["2-33"]).values, samples)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no bytes"),
        (HEADER, "no column of numbers"),
        (CLEAN.replace("1.25", "about 1"), "line 2, .*about 1.*column left"),
        (DATED.replace("1.25", "about 1"), "line 2, .*column left"),
        (CLEAN.replace("3.05", "-inf"), "line 6, .*not a finite number"),
        (CLEAN.replace("-2.5", "(2.5)"), "line 3, "),
        (HEADER + re.sub(r"\n", " mV\n", BODY), "line 2, .*column right"),
        (GERMAN.replace("3,05", "3.05"), "line 6, .*column left.*empty the cell.*--decimal"),
        (CLEAN.replace(LINES[1], "sensor reset\n"), "line 3, 'sensor reset'"),
        (CLEAN.replace(LINES[8], "sensor reset\n"), "line 10, 'sensor reset'"),
        (CLEAN + CLEAN, "line 12, "),
        ("Title\r" + CLEAN.replace("3.05", "x"), "line 7, "),
        (CLEAN.replace("3.05", "3,05"), "line 6, .*4 cells"),
        (CLEAN.replace("3.05,", ""), "line 6, .*4 cells"),
        (format_table(np.c_[INDEX, SIGNAL].ravel()), "alternates an axis with samples"),
        (CLEAN.encode("utf-16"), "^try --encoding utf-16"),
        (format_table([94255, *[1] * 400], [1000, *SIGNAL]), "line 1, .*--header-rows 1"),
        ("a;b\n1.234;x\n987;y\n1.005;z\n", "decimals or thousands"),
        ("1,5\n7,25\n3,75\n", "one number or two"),
        ("0,1\n1.5,2\n4,7\n2,1\n", "names or data"),
        (",".join(map(str, LEFT)), "--rows"),
        (format_table(range(20)), "--columns"),
    ],
)
def test_errors_name_the_line_or_the_option(read_table, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16", "columns": ["LEFT"]}, LEFT),
        (CLEAN.replace("3.05", "overload"), {"columns": ["4"]}, RIGHT),
        ("1,a,2,3\nsettings end\n" + CLEAN, {"header_rows": 3, "columns": ["left"]}, LEFT),
        ("a;b\n1.234;x\n987;y\n1.005;z\n", {"decimal": ","}, [1234, 987, 1005]),
        ("1,5\n7,25\n3,75\n", {"decimal": ","}, [1.5, 7.25, 3.75]),
        ("1,5\n7,25\n3,75\n", {"delimiter": ","}, [[1, 5], [7, 25], [3, 75]]),
        ("0,1\n1.5,2\n4,7\n2,1\n", {"header_rows": 1}, [[1.5, 2], [4, 7], [2, 1]]),
        ("a,b,kind\n5,4,2\n1,3,1\n", {"rows": True, "label_column": "kind"}, [[5, 4], [1, 3]]),
        (format_table(*SPECTRA.T), {"ndim": 2}, SPECTRA),
    ],
)
def test_options_resolve_ambiguity(read_table, content, options, expected):
    np.testing.assert_array_equal(read_table(content, **options).values, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_samples": 100}, "over the limit"),
        ({"columns": ["note"]}, "note holds no numbers"),
        ({"columns": ["2-9"]}, "no single column is named '2-9'"),
        ({"rows": True, "label_column": "note"}, "line 5, .*label is empty"),
    ],
)
def test_options_that_do_not_fit_the_table_are_errors(read_table, options, message):
    with pytest.raises(ValueError, match=message):
        read_table(CLEAN.replace("café 3", ""), **options)


def test_formulas_stay_text_in_a_new_table():
    cells = ["=1+1", "@SUM(A1)", "+cmd", "-a", "-2+3", "\t=1", "-1.5", "-1e-05", "-", "a=b", "a;=1"]
    content = write_bytes(sheet.write_rows, [cells]).decode()
    assert next(csv.reader([content])) == ["'" + cell for cell in cells[:6]] + cells[6:]
    assert content.endswith('"a;=1"\n')


def test_formulas_stay_text_in_a_rewritten_table(read_table):
    notes = ['"a,=1+1,"'] * 8 + ["=A1", '"@B"']
    data = read_table(format_table(notes, LEFT, header="note;x", delimiter=";"))
    expected = format_table(
        [*notes[:8], "'=A1", '"\'@B"'], np.add(LEFT, 0.3125), header="note;x", delimiter=";"
    )
    assert write_bytes(data.write, data.values + 0.3125).decode() == expected.replace("1234.8125", "1234.812")


@pytest.mark.parametrize(
    ("shape", "number_format"),
    [((10_000, 2), "%.4f"), ((100, 200), "%.4f"), ((4000, 10), "%d")],
    ids=["narrow", "wide", "digits"],
)
def test_peak_memory_is_under_ten_times_the_file_size(
    read_table, tmp_path, monkeypatch, shape, number_format
):
    monkeypatch.setattr(sheet, "BATCH_BYTES", 1000)  # scales the fixed overhead down with the file
    read_table(CLEAN)  # imports the lazy modules
    path = tmp_path / "large.csv"
    np.savetxt(path, np.random.default_rng(1).normal(5, 1, shape), number_format, ",")
    tracemalloc.start()
    try:
        data = formats.read(path, ReadOptions(10**7, rows=shape[0] < shape[1]))
        with (tmp_path / "output.csv").open("wb") as file:
            data.write(file, data.values / 3)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * path.stat().st_size
