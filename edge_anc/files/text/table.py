"""Numeric tables in text: CSV from any locale, and space-separated columns."""

import csv
import re
from collections import Counter
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from edge_anc.arrays import Floats
from edge_anc.errors import InputError
from edge_anc.files.rates import StatedRate, find_text_rate
from edge_anc.files.text.annotations import Line, apply_annotations, check_annotations, make_line_error
from edge_anc.files.variable import MAX_SAMPLES, RATES_HZ, Variable, check_rate, make_size_error, reject_spectrum

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_COMMA_DECIMAL = re.compile(r"[-+]?\d+(,\d+)?(e[-+]?\d+)?", re.IGNORECASE)
_DAMAGED_NUMBER = re.compile(r"[-+]?\d*[.,]\d[\d.,eE+-]*|#[A-Z/0]+[!?]|#?(?i:n/?a|null|none)")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)
# A number with its unit counts towards the table, so that it is rejected instead of skipped as a comment.
_QUANTITY = re.compile(rf"{_NUMBER.pattern}|{_FRACTION.pattern} ?([^\W\d]{{1,3}}|%)", re.IGNORECASE)
_DATE = re.compile(r"\d+\.\d+\.\d{4}")
_COMMENT = re.compile(
    r"/\*(?s:.*?)\*/|^[ \t]*(?:#(?![A-Z/0]+[!?]|N/A)|%|//).*|(?://|(?<=\s)[#%](?=[ \t]*\w)(?!N/A)).*", re.M
)
_COMMENTED_SETTING = re.compile(r"\s*[1-9]\d*\s*(?:[#%]|//).*(?i:taps|length|samples|order|count|points)")
_EXPONENT = re.compile(r"\d[eE][-+]?\d+\W*$")
_TRAILING_SAMPLE = re.compile(r"(?:[=:\[{(]|^)\s*[-+]?\.?\d[\d.e+-]*f?$|\s[-+]?\d*\.\d[\de+-]*$|\s-\d+$")
_DECORATED_NUMBER = re.compile(r"(?:\w*[=:])?[\[{('<]*[-+]?(?:\d*\.\d[\deE+-]*|\d+)f?[\]});'>]*")
_RIGOL = re.compile(r",Start,Increment,*\s+Sequence,(?:Volt,)+([^,]+),([^,\s]+)", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|.?s|.?V|Pa|-")

type Row = tuple[int, list[str]]
"""A line's number and its cells, up to the last that is filled."""
_PROBED_ROWS = 400


def parse_table(file: Path, text: str) -> list[Variable]:
    """Return the table in `text`, the content of `file`, as one variable of [channel][sample]."""
    text, comments = _remove_inline_comments(text)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]
    lines = lines[1:] if _starts_with_pandas_heading(file, [line.strip() for _, line in lines]) else lines
    separator = _detect_separator(file, lines)
    rows = [(number, _split_cells(file, line, separator)) for number, line in lines]
    span, table, settings = (
        _parse_rows(file, rows) if _has_samples_in_rows(rows) else _parse_columns(file, rows, separator)
    )
    assert table.values is not None
    header, footer = lines[: span.start], lines[span.stop :]
    _reject_fragment(file, lines[span], text.endswith("\n") or bool(footer), len(table.values))
    _reject_unnamed_setting(file, lines[span], table.values)
    _reject_digit_grouping(file, lines[span])
    heading = "\n".join(line for _, line in header)
    if scope := _RIGOL.search(heading):
        return [replace(table, sample_rate=check_rate(file, 1 / float(scope[2])), start_s=float(scope[1]))]
    for label in table.labels[:1]:
        reject_spectrum(file, label)
    sample_count, is_integer = table.values.shape[-1], not np.any(np.nan_to_num(table.values) % 1)
    check_annotations(file, _list_unlabelled_lines(header, table) + footer, sample_count, is_integer)
    return apply_annotations([table], "\n".join([heading, *settings, *comments, *(line for _, line in footer)]))


def _remove_inline_comments(text: str) -> tuple[str, list[str]]:
    """Return `text` without block comments and the comments that follow samples, and those comments."""
    comments: list[str] = []

    def remove_comment(match: re.Match[str]) -> str:
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.end()]
        follows_sample = re.match(r"\s*[-+.\d]", line) and find_text_rate(line) == StatedRate()
        if not match[0].startswith("/*") and (not follows_sample or _COMMENTED_SETTING.match(line)):
            return match[0]
        comments.append(match[0])
        return "\n" * match[0].count("\n")

    return _COMMENT.sub(remove_comment, text) if any(mark in text for mark in "#%/") else text, comments


def _list_unlabelled_lines(header: list[Line], table: Variable) -> list[Line]:
    """Return the `header` lines to check. Column headings are recognised, and so is a run number above them."""
    if table.labels and table.channel_numbers and len(table.labels) > 1:
        return [line for line in header[:-1] if not line[1].strip(' \t,;"').isdigit()]
    return [line for line in header if not re.fullmatch(r'(?:[,;\t]"?\d+"?)+', line[1])]  # pandas' column numbers.


def _reject_unnamed_setting(file: Path, body: list[Line], values: Floats) -> None:
    """Reject a column of fractions whose first or last line in `body` may be their count or a sample rate."""
    count = values.shape[-1] - 1
    if len(values) > 1 or count <= 3 or not np.any(values % 1):
        return
    for (number, line), others in ((body[0], values[0, 1:]), (body[-1], values[0, :-1])):
        word = line.strip(' \t,;"')
        if word.isdigit() and (int(word) == count or int(word) >= RATES_HZ[0]) and np.abs(others).max() < int(word) / 4:
            raise InputError(
                f"{file}, line {number}: {word} is ambiguous, as a sample or as the length or rate. "
                f"Write {word}.0 for a sample, or name it, as in 'Length = {count}' or 'Fs = 48000'."
            )


def _reject_digit_grouping(file: Path, body: list[Line]) -> None:
    """Reject a column of integers with thousands separators, which would be read as decimal marks."""
    grouped: list[tuple[int, str]] = []
    has_large_integer = False
    for number, line in body:
        word = line.strip(' \t"')
        if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", word):
            grouped.append((number, word))
        elif re.fullmatch(r"-?\d{1,3}", word):
            has_large_integer |= abs(int(word)) >= 10
        else:
            return
    if grouped and has_large_integer:
        raise InputError(
            f"{file}, line {grouped[0][0]}: {grouped[0][1]} is ambiguous, as a fraction or as an integer with a "
            "thousands separator. Export it without digit grouping, or with four or more decimals."
        )


def _reject_fragment(file: Path, body: list[Line], is_terminated: bool, channel_count: int) -> None:
    """Reject a `body` that is one wrapped list, or that ends inside a number."""
    *earlier, (number, last) = body
    is_open_list = channel_count > 1 and all(line.rstrip().endswith(",") for _, line in earlier)
    if earlier and is_open_list and not last.rstrip().endswith(","):
        raise InputError(
            f"{file}, line {number}: only this row has no final comma, so the file is one wrapped list or a "
            "truncated table. Put [ and ] around a list."
        )
    have_exponents = len(earlier) >= 8 and all(_EXPONENT.search(line[-20:]) for _, line in earlier[-_PROBED_ROWS:])
    if (
        have_exponents
        and not is_terminated
        and re.search(r"(?<!\d)[1-9](?:\.\d*)?$", last)
        and not _EXPONENT.search(last)
    ):
        raise InputError(
            f"{file}, line {number}: the last sample has lost its exponent, so the file is truncated inside "
            "that number. Export it again."
        )


def _starts_with_pandas_heading(file: Path, lines: list[str]) -> bool:
    """pandas heads an unnamed column with 0, and writes every value in full, with a point: 0.0 for a zero."""
    if lines[:1] != ["0"] or any(line.lstrip("-").isdigit() for line in lines[1:]):
        return False
    if "0.0" not in lines and any(re.fullmatch(r"-?\d\.\d{16,}(e-\d+)?", line) for line in lines[:_PROBED_ROWS]):
        raise InputError(
            f"{file} is ambiguous: its first line, 0, may be a sample or the heading that pandas writes. "
            "Change it to 0.0 if it is a sample, and delete it if not."
        )
    return "0.0" in lines


def _detect_separator(file: Path, lines: list[tuple[int, str]]) -> str | None:
    """Return the separator of the numeric rows; None for whitespace."""
    starts = (
        re.sub(r"(?<=.{200})\s.*", "", line[:300]).strip() for _, line in lines[:: 1 + len(lines) // _PROBED_ROWS]
    )
    numeric = [
        line
        for line in starts
        if re.search(r"\d[.,]\d{3}", line)
        or (len(re.findall(r"[^\W\deE]", line)) <= len(line) // 8 and re.search(r"\d", line))
    ]
    sample = numeric[(len(numeric) + 2) // 4 :]
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0][1].strip("\r "), re.IGNORECASE) if lines else None
    separator = declared[1] if declared else next((s for s in ";\t|" if any(s in line for line in sample)), None)
    if separator is None and any("," in line for line in sample):
        if not all(_COMMA_DECIMAL.fullmatch(word) for line in sample for word in line.split()):
            separator = ","
        elif all(len(line.split()) == 1 and "," in line for line in sample) and not any(
            re.search(r",0\d|^-0,", line) for line in sample
        ):
            raise InputError(
                f"{file} is ambiguous: {sample[0]!r} may be one number with a decimal comma, or two columns. "
                "Add a first line 'sep=;' for a decimal comma, or 'sep=,' for two columns."
            )
    return separator


def _split_cells(file: Path, line: str, separator: str | None) -> list[str]:
    if separator and '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator, MAX_SAMPLES + 2)
    if len(cells) > MAX_SAMPLES + 2:
        raise make_size_error(file)
    cells = [cell.strip().strip('"') for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _has_samples_in_rows(rows: list[Row]) -> bool:
    """Return whether each row is a channel: the table is wider than tall, or square with no headings."""
    widest = max((cells for _, cells in rows), key=len, default=[""])
    filled = list(filter(None, widest))
    numeric = [len(cells) for _, cells in rows[:10_000] if _NUMBER.fullmatch(cells[-1])]
    numeric_row_count, full_row_count = (
        numeric.count(len(widest)),
        sum(len(cells) == len(widest) for _, cells in rows[:10_000]),
    )
    is_wide = len(filled) > max(1, numeric_row_count) or 1 < len(filled) == numeric_row_count == full_row_count
    is_title = 2 * len(filled) * numeric_row_count < len(numeric)
    return is_wide and not is_title and all(map(_NUMBER.fullmatch, filled[len(filled) > 2 : 4]))


def _parse_rows(file: Path, rows: list[Row]) -> tuple[slice, Variable, list[str]]:
    """Like `_parse_columns`, for one channel per row. Each row may start with a label."""
    rows = [(number, cells[next((index for index, cell in enumerate(cells) if cell), 0) :]) for number, cells in rows]
    min_count = min(3, max(len(cells) for _, cells in rows))
    data = [
        index
        for index, (_, cells) in enumerate(rows)
        if len(cells) >= min_count and all(map(_NUMBER.fullmatch, cells[1:3])) and not _is_comment(cells)
    ]
    body = rows[data[0] : data[-1] + 1]
    named = not any(_is_sample(cells[0]) for _, cells in body)
    width = len(body[0][1])
    values = _parse_numbers(file, body, list(range(named, width)), width)
    labels = tuple(cells[0] for _, cells in body) if named else ()
    for (number, _), label in zip(body, labels, strict=False):
        ends_in_integer = re.search(r"\s\+?\d+$", label)
        if _TRAILING_SAMPLE.search(label) or (
            ends_in_integer and (not np.any(values % 1) or (labels == (label,) and label.endswith(" 0")))
        ):
            raise make_line_error(file, number, label)
    return slice(data[0], data[-1] + 1), Variable("", values, values.shape, labels), []


def _parse_columns(file: Path, rows: list[Row], separator: str | None) -> tuple[slice, Variable, list[str]]:
    """Return the data rows' span, a table with one channel per numeric column, and the settings beside it."""
    first_column, columns, width = _detect_layout(file, rows)

    def is_data(cells: list[str]) -> bool:
        is_delimited = columns[-1] < len(cells) and not any(cells[width : width + 1])
        return is_delimited and not _is_comment(cells) and all(_QUANTITY.fullmatch(cells[index]) for index in columns)

    first = next((index for index, (_, cells) in enumerate(rows) if is_data(cells)), None)
    if first is None:
        raise InputError(f"{file} holds no row with a number in every column.")
    if first and _is_damaged(rows[first - 1][1], columns, width):
        first -= 1
    last = next(
        index
        for index in reversed(range(len(rows)))
        if any(map(_is_sample, rows[index][1][first_column : first_column + 1]))
        and (is_data(rows[index][1]) or not find_text_rate(" ".join(rows[index][1])).hz)
        and not _is_comment(rows[index][1])
    )
    body = rows[first : last + 1]
    comments = [" ".join(cells) for _, cells in body if _is_comment(cells)]
    body = [row for row in body if not _is_comment(row[1])] if comments else body
    values = _parse_numbers(file, body, columns, width)
    labels = _parse_labels([cells for _, cells in rows[:first]], columns, width, separator)
    table = Variable("", values.T, values.shape, labels, channel_numbers=tuple(index + 1 for index in columns))
    return slice(first, last + 1), table, comments + _collect_settings(file, body, columns)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "%", "//")) and not _DAMAGED_NUMBER.fullmatch(cells[0])


def _collect_settings(file: Path, body: list[Row], columns: list[int]) -> list[str]:
    """Return the text beside the numeric `columns` that has digits. A number there must follow its name."""
    settings = []
    for number, cells in body:
        if len(cells) > len(columns):
            others = [cell for index, cell in enumerate(cells) if cell and index not in columns]
            for position, cell in enumerate(others):
                if _DECORATED_NUMBER.fullmatch(cell) and (position == 0 or len(body) == 1):
                    raise InputError(
                        f"{file}, line {number}: {cell[:40]!r} is in column {cells.index(cell) + 1}, where most rows "
                        "have no plain number. Write every sample as a plain number, or delete this one."
                    )
            settings.append(" ".join(others))
    return [line for line in dict.fromkeys(settings[:_PROBED_ROWS]) if re.search(r"\d", line)]


def _detect_layout(file: Path, rows: list[Row]) -> tuple[int, list[int], int]:
    """Return the index of the first full-length column, the numeric columns' indices, and the table's width."""
    probed = [cells for _, cells in rows[:_PROBED_ROWS] + rows[_PROBED_ROWS :: 1 + len(rows) // _PROBED_ROWS]]
    matches = [[index for index, cell in enumerate(cells) if _QUANTITY.fullmatch(cell)] for cells in probed]
    if not any(matches):
        raise InputError(f"{file} holds no row of numbers.")
    counts = Counter(index for indices in matches for index in indices)
    first_column = min(index for index, count in counts.items() if count > 0.9 * max(counts.values()))
    table = [(cells, indices) for cells, indices in zip(probed, matches, strict=True) if first_column in indices]
    min_count = min(16, len(table) / 2)
    columns = [
        index
        for index, count in sorted(Counter(index for _, indices in table for index in indices).items())
        if count > min_count
    ]
    return first_column, columns, sorted((len(cells) for cells, _ in table), reverse=True)[int(min_count)]


def _is_sample(cell: str) -> bool:
    return bool(_QUANTITY.fullmatch(cell) or _DAMAGED_NUMBER.fullmatch(cell)) and not _DATE.fullmatch(cell)


def _is_damaged(cells: list[str], columns: list[int], width: int) -> bool:
    """Return whether a row above the data is a corrupt data row. Treating it as a heading would drop a sample."""
    data_cells = [cells[index] for index in columns if index < len(cells)]
    if not data_cells or _DATE.fullmatch(data_cells[0]) or _is_comment(cells) or find_text_rate(" ".join(cells)).hz:
        return False
    return (
        bool(_DAMAGED_NUMBER.fullmatch(data_cells[0]))
        or data_cells[0] == "0"
        or (len(cells) == width and any(map(_FRACTION.fullmatch, data_cells)))
    )


def _parse_labels(heading: list[list[str]], columns: list[int], width: int, separator: str | None) -> tuple[str, ...]:
    names = heading[-1] if heading else []
    if len(heading) > 1 and len(heading[-2]) == width and all(_UNIT.fullmatch(name) for name in names if name):
        names = [f"{name} ({unit.strip('([])')})" for name, unit in zip_longest(heading[-2], names, fillvalue="")]
    if separator:
        names = names[:width]  # An empty column may have a heading.
    if not columns[-1] < len(names) <= width:
        names = re.findall(r"[^\s#%]+(?: [(\[][^)\]]*[)\]])?", " ".join(names))
    return tuple(names[index].lstrip("#% ") for index in columns) if columns[-1] < len(names) <= width else ()


def _parse_numbers(file: Path, body: list[Row], columns: list[int], width: int) -> Floats:
    """Return [row][column]. A table has one decimal mark, so a thousands separator is never read as one."""
    for number, cells in body:
        if any(cells[width : width + 1]):  # Comments are allowed after an empty column.
            raise InputError(f"{file}, line {number}: {cells[width][:40]!r} is outside the table's columns. Delete it.")
    table = [[cells[index] if index < len(cells) else "" for _, cells in body] for index in columns]
    decimal_mark = "." if any("." in cell for column in table for cell in column) else ","
    values = np.zeros((len(body), len(columns)))
    for index, column in enumerate(table):
        # A shorter response beside a longer one ends in empty cells. A single empty cell indicates truncation.
        if len(column) > 2 and not any(column[-2:]):
            while column and not column[-1]:
                column.pop()
        try:
            values[: len(column), index] = [float(cell.replace(decimal_mark, ".")) for cell in column]
        except ValueError:
            row = next(
                row for row, c in enumerate(column) if not _NUMBER.fullmatch(c) or "," in c.replace(decimal_mark, "")
            )
            cause = (
                f"{column[row][:40]!r} is not a number. Correct or delete it"
                if column[row]
                else f"column {columns[index] + 1} is empty. The file may be truncated; export it again"
            )
            raise InputError(f"{file}, line {body[row][0]}: {cause}.") from None
    return values
