"""A stream's position in its input and output, which a checkpoint stores as `bookmark_`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from widefit.io.writers import encode_csv, get_standard_output
from widefit.utils.errors import InputError

_MAX_INPUT_COUNT = 100  # earlier inputs that a checkpoint can recognize


def _serialize_rows(table: Any) -> bytes:
    """The concatenated result does not depend on how the rows are split into tables."""
    cells = [column.cast(pa.string()).fill_null("") for column in table.columns]
    return "".join(pc.binary_join_element_wise(*cells, "\x1e", "\x1f").to_pylist()).encode()


def _hash_first_row(table: Any) -> str:
    return hashlib.sha256(_serialize_rows(table[:1])).hexdigest()


class ResumeState:
    """The rows consumed from the input and the bytes written to the output, each with a checksum.

    An input is identified by the hash of its first row. Its checksum omits the last row, which a closed pipe may have
    truncated.
    """

    def __init__(self, output: Path | None, saved_state: dict[str, Any]) -> None:
        self.row_count, self._input_key, self._input_hash, self._last_row = 0, "", hashlib.sha256(), b""
        self._saved_inputs, self._saved_output = dict(saved_state.get("inputs", {})), saved_state.get("output")
        self._output, self._output_size, self._output_hash, self._header = output, 0, hashlib.sha256(), list[str]()
        self._stream: BinaryIO | None = None
        self._initial_file_size = 0
        # The row counts of a format-1 checkpoint exclude rows of empty cells.
        self.counts_empty_rows: bool = saved_state.get("counts_empty_rows", not saved_state)

    def consume_rows(self, table: Any) -> None:
        """Advance the input position past the rows of `table`."""
        self._input_key = self._input_key or _hash_first_row(table)
        self._input_hash.update(self._last_row + _serialize_rows(table[:-1]))
        self.row_count, self._last_row = self.row_count + len(table), _serialize_rows(table[-1:])

    def to_dict(self) -> dict[str, Any]:
        """The value of `bookmark_`. Its keys are part of the model file format."""
        inputs = dict([item for item in self._saved_inputs.items() if item[0] != self._input_key][-_MAX_INPUT_COUNT:])
        inputs[self._input_key] = {"rows": self.row_count, "sha256": self._input_hash.hexdigest()}
        output = {"size": self._output_size, "sha256": self._output_hash.hexdigest(), "header": self._header}
        return {
            "inputs": inputs,
            "output": output if self._output else self._saved_output,
            "counts_empty_rows": self.counts_empty_rows,
        }

    def skip_learned_rows(self, tables: Iterator[Any]) -> Iterator[Any]:
        """Yield the rows after the saved position of this input, once the skipped rows match the saved checksum."""
        table = next(tables, None)
        if table is not None and (saved := self._saved_inputs.get(_hash_first_row(table))):
            while table is not None and (remaining_count := saved["rows"] - self.row_count):
                self.consume_rows(table[:remaining_count])
                table = table[remaining_count:] if remaining_count <= len(table) else next(tables, None)
            if self.row_count == saved["rows"] - 1:  # the last learned row still has no line end
                self._input_hash.update(self._last_row)
                self.row_count += 1
            if (self.row_count, self._input_hash.hexdigest()) != (saved["rows"], saved["sha256"]):
                raise InputError(
                    f"This input has the first row of one from which the model learned {saved['rows']:,} rows, but "
                    "then differs. To learn from all its rows, set skip_learned_rows=False (--no-skip)."
                )
        if table is not None and len(table):
            yield table
        yield from tables

    def _resume_output(self, output: Path) -> None:
        """Earlier predictions cannot be recomputed, so an existing file is appended to or rejected, never replaced."""
        saved = self._saved_output
        remaining_size = saved["size"] if saved else 0
        with open(output, "rb") as stream:
            while block := stream.read(min(remaining_size, 2**20)):
                self._output_hash.update(block)
                remaining_size -= len(block)
        if not saved or (saved["sha256"], saved["header"]) != (self._output_hash.hexdigest(), self._header):
            raise InputError(
                f"{output} is not this model's last output with these columns. Name a new file, or delete it."
            )
        self._output_size, self._initial_file_size = saved["size"], output.stat().st_size

    def _skip_written_bytes(self, data: bytes) -> bytes:
        """Return the suffix of `data` that is not in the output file yet.

        A killed run leaves rows after its last checkpoint, which are recomputed. Any other bytes there are the user's.
        """
        if self._output is None or self._output_size >= self._initial_file_size:
            return data
        with open(self._output, "rb") as stream:
            stream.seek(self._output_size)
            existing = stream.read(len(data))
        if not data.startswith(existing):
            raise InputError(
                f"{self._output} has other content after this model's last output. Name a new file for `output`."
            )
        return data[len(existing) :]

    def write_rows(self, table: Any) -> None:
        """Append `table` to the output as CSV, and flush. The first call opens the file."""
        if self._stream is None:
            self._header = table.column_names
            if self._output and self._saved_inputs and self._output.is_file() and self._output.stat().st_size:
                self._resume_output(self._output)
            mode = "ab" if self._initial_file_size else "wb"
            self._stream = cast(BinaryIO, open(self._output, mode)) if self._output else get_standard_output()  # noqa: SIM115
        data = encode_csv(table, include_header=not self._output_size)
        self._stream.write(self._skip_written_bytes(data))
        self._stream.flush()
        self._output_hash.update(data)
        self._output_size += len(data)

    def close(self) -> None:
        if self._output and self._stream:
            self._stream.close()
