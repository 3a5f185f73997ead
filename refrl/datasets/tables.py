"""CSV and Parquet files, read by PyArrow. A bad cell is named by its row and its column."""

import csv
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from refrl.base.errors import InputError, import_extra
from refrl.datasets.archives import reading

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".pq")
SEPARATORS = ",;\t| "
HEADER_WITHIN = 200  # lines
PIECE = 1 << 14  # rows, and bytes of a column
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
THOUSANDS = r"^[-+]?([1-9]\d{0,2},\d{3}|\d+)$"  # cells in which a comma may not be a decimal point
FLAGS = (b"true", b"false", b"0", b"1", b"0.0", b"1.0")
Batches = Iterator[tuple[np.ndarray, list[Any]]]  # the rows' numbers in the file, and the columns


def arrow(module: str = "") -> Any:
    return import_extra(f"pyarrow.{module}".strip("."), "datasets", "Reading a table")


def as_array(column: Any) -> np.ndarray:
    """An Arrow array of numbers, or of lists of them. What is missing becomes NaN."""
    if not hasattr(column, "value_lengths"):
        return np.array(column.to_numpy(zero_copy_only=False))
    if len(column.value_lengths().unique()) > 1:
        raise ValueError("the lists in a column differ in length")
    values = as_array(column.flatten())
    return values.reshape(len(column), -1, *values.shape[1:])


class Table:
    """`expected` are names of columns, by which a CSV file's header and separator are known."""

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        self.path, self._separator = path, ","
        self._decimal_commas: dict[str, int] = {}  # by column: the first row that has one
        self._has_sure_decimal_comma = False
        with reading(path):
            if path.suffix.lower() in TEXT_SUFFIXES:
                self._find_header({name.casefold() for name in expected})
            else:
                self.names = arrow("parquet").read_schema(path).names

    def _find_header(self, expected: set[str]) -> None:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = [line.strip("\n") for line in itertools.islice(file, HEADER_WITHIN)] or [""]

        def cells(place: tuple[int, str]) -> list[str]:
            row = csv.reader([lines[place[0]][:100_000]], delimiter=place[1], skipinitialspace=True)
            return [cell.strip() for cell in next(row)]

        def found(place: tuple[int, str]) -> int:
            return len(expected & {cell.casefold() for cell in cells(place)})

        header = max(itertools.product(range(len(lines)), SEPARATORS), key=found)
        (self._header_line, self._separator), self.names = header, cells(header)
        if not found(header):
            raise InputError(
                f"No header was found; it begins with {lines[0][:200]!r}. Name its columns with "
                "data.columns.FIELD=NAME, and save it as UTF-8 with , ; or tabs between the cells."
            )

    def _batches(self) -> Batches:
        if self.path.suffix.lower() in TEXT_SUFFIXES:
            yield from self._text_batches()
            return
        # In small pieces: by default Arrow holds a whole row group, which may be the whole file.
        start, file = (
            1,
            arrow("parquet").ParquetFile(self.path, buffer_size=PIECE, pre_buffer=False),
        )
        for batch in file.iter_batches(PIECE, use_threads=False):
            yield np.arange(start, start + len(batch)), batch.columns
            start += len(batch)

    def _text_batches(self) -> Batches:
        """Every cell as text, so that a bad one can be named. Empty rows are left out."""
        text, compute, odd = arrow("csv"), arrow("compute"), {}
        names = list(map(str, range(len(self.names))))
        reader = text.open_csv(
            self.path,
            text.ReadOptions(
                use_threads=False, skip_rows=self._header_line + 1, column_names=names
            ),
            text.ParseOptions(
                delimiter=self._separator,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: odd.update({row.number: row}) or "skip",
            ),
            text.ConvertOptions(column_types=dict.fromkeys(names, "string"), check_utf8=False),
        )
        line = self._header_line + 2
        for batch in itertools.chain(reader, [None]):
            for number, row in odd.items():
                if row.text.strip(f'{SEPARATORS}"'):
                    raise InputError(
                        f"Row {number} has {row.actual_columns} cells, and the header "
                        f"{len(names)}: {row.text[:100]!r}. Mend or remove it."
                    )
            if batch is not None and len(batch):
                lines = np.arange(line, line + len(batch) + len(odd))
                lines = lines[~np.isin(lines, list(odd))][: len(batch)]
                line, blank = lines[-1] + 1, np.ones(len(batch), bool)
                for column in batch.columns:
                    if blank.any():
                        blank &= as_array(compute.equal(compute.ascii_trim_whitespace(column), ""))
                yield lines[~blank], (batch.filter(~blank) if blank.any() else batch).columns

    def read(
        self, names: Collection[str], ids: Collection[str], flags: Collection[str]
    ) -> dict[str, np.ndarray]:
        """Those columns as float32. The `ids` may be text, and become a number for each value."""
        # Each grows in place. Joined pieces would stay in the heap, and double the memory.
        parts = {name: bytearray() for name in names}
        kinds: dict[str, np.dtype] = {}
        codes: dict[Any, int] = {}
        with reading(self.path):
            for rows, columns in (batch for batch in self._batches() if len(batch[0])):
                for name in parts:
                    column = columns[self.names.index(name)]
                    values = (
                        self._codes(column, name, rows, codes)
                        if name in ids
                        else self._numbers(column, name, rows, name in flags)
                    )
                    kind = np.dtype((values.dtype, values.shape[1:]))
                    if kinds.setdefault(name, kind) != kind:
                        raise InputError(f"The lists in the column {name} differ in length.")
                    parts[name] += values.tobytes()
        arrow().default_memory_pool().release_unused()
        if not all(parts.values()):
            raise InputError("It has a header, but no rows.")
        if self._decimal_commas and not self._has_sure_decimal_comma:
            name, row = next(iter(self._decimal_commas.items()))
            raise InputError(
                f"Row {row}, column {name}: the comma may be a decimal point or mark thousands. "
                "Write the numbers without it."
            )
        return {name: np.frombuffer(part, kinds[name]) for name, part in parts.items()}

    @staticmethod
    def _codes(column: Any, name: str, rows: np.ndarray, codes: dict[Any, int]) -> np.ndarray:
        column = arrow("compute").ascii_trim_whitespace(column.cast("string").fill_null(""))
        encoded = column.dictionary_encode()
        values, indices = encoded.dictionary.cast("binary").to_pylist(), as_array(encoded.indices)
        if b"" in values:
            raise InputError(
                f"Row {rows[indices == values.index(b'')][0]}, column {name}, is blank."
            )
        return np.array([codes.setdefault(value, len(codes)) for value in values])[indices]

    def _numbers(self, column: Any, name: str, rows: np.ndarray, is_flag: bool) -> np.ndarray:
        is_text = "string" in str(column.type)
        try:
            values = as_array(column.cast("double") if is_text else column)
        except ValueError:  # some cell is not written as Arrow expects
            values = self._as_people_write(column, name, rows) if is_text else as_array(column)
        try:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"The column {name} holds {column.type}, not numbers.") from error
        good = (values == 0) | (values == 1) if is_flag else np.isfinite(values)
        if (bad := ~good.reshape(len(rows), -1).all(1)).any():
            cell = (column.cast("binary") if is_text else column)[int(bad.argmax())].as_py()
            cell = cell.decode(errors="replace").strip() if isinstance(cell, bytes) else cell
            meant = "true, false, 1 or 0" if is_flag else "a finite number"
            cause = "is blank" if cell in ("", None) else f"holds {cell!r:.60}, not {meant}"
            raise InputError(f"Row {rows[bad.argmax()]}, column {name}, {cause}.")
        return values

    def _as_people_write(self, column: Any, name: str, rows: np.ndarray) -> np.ndarray:
        """With spaces, TRUE and FALSE, or a decimal comma. Any other cell becomes NaN."""
        compute = arrow("compute")
        cells = compute.ascii_lower(compute.ascii_trim_whitespace(column.cast("string")))
        for word, number in (("true", "1"), ("false", "0")):
            cells = compute.if_else(compute.equal(cells, word), number, cells)
        commas = as_array(compute.match_substring(cells, ",").fill_null(False))
        if commas.any() and not compute.any(compute.match_substring(cells, ".")).as_py():
            self._decimal_commas.setdefault(name, rows[commas.argmax()])
            unsure = compute.all(compute.match_substring_regex(cells, THOUSANDS)).as_py()
            self._has_sure_decimal_comma |= not unsure
            cells = compute.replace_substring(cells, ",", ".")
        cells = compute.if_else(compute.match_substring_regex(cells, NUMBER), cells, "nan")
        return as_array(cells.cast("double"))

    def flags(self) -> set[str]:
        """The columns whose first rows hold only 0 and 1, or true and false."""
        with reading(self.path):
            columns = next(self._batches(), (None, []))[1]
        return {
            name
            for name, column in zip(self.names, columns, strict=False)
            if not hasattr(column, "flatten") and len(kinds := column.unique()) <= 2
            if all(
                v.strip().lower() in FLAGS
                for v in kinds.cast("string").fill_null("").cast("binary").to_pylist()
            )
        }
