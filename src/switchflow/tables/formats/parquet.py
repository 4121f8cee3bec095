"""Parquet files, of which only the wanted columns and row groups are read."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from switchflow.tables.formats.source import RawRows, Source, opened
from switchflow.tables.layout import Layout
from switchflow.tables.names import Names

_BLOCK_CELLS = 2**19


class Parquet(Source):
    """Rows are counted from 1."""

    is_typed = True

    def count_parts(self) -> int:
        with self.blamed(), self._open() as file:
            return int(file.num_row_groups)

    def _open(self) -> pq.ParquetFile:
        # Without these two, a whole row group is held, however large it is.
        return pq.ParquetFile(opened(self.stored), buffer_size=2**16, pre_buffer=False)

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        with self._open() as file:
            names = Names(file.schema_arrow.names, self.options.names)
        indices = [j for j, name in enumerate(names.names) if name.startswith("__index_level_")]
        return Layout(names, padding=indices)

    def _read(self, layout: Layout, positions: Sequence[int], share: slice) -> Iterator[RawRows]:
        with self._open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            firsts = np.cumsum([1, *(file.metadata.row_group(g).num_rows for g in groups)])
            names = {j: _plain_name(schema.field(j)) for j in positions}
            size = max(_BLOCK_CELLS // max(len(names), 8), 256)
            for group in groups[share]:
                first = firsts[group]
                for batch in file.iter_batches(size, [group], [*names.values()], use_threads=False):
                    cells = {j: batch.column(name) for j, name in names.items()}
                    yield RawRows(np.arange(first, first + len(batch)), cells)
                    first += len(batch)


def _plain_name(field: pa.Field) -> str:
    """The field's name, unless it is a pandas Period or Interval, whose stored numbers mislead."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if (kind := getattr(field.type, "extension_name", stored)).startswith("pandas."):
        kind = kind.removeprefix("pandas.").title()
        raise ValueError(f"column {field.name!r} must hold numbers, text or dates, not {kind}")
    return field.name
