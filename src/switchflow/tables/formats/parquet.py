"""Parquet files, of which only the wanted columns and row groups are read."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow.parquet as pq

from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.layout import Layout
from switchflow.tables.names import Names

_BLOCK_CELLS = 2**19


class Parquet(Source):
    """Rows are counted from 1."""

    is_typed = True

    @property
    def parts(self) -> int:
        with self.blamed(), self._open() as file:
            return int(file.num_row_groups)

    def _open(self) -> pq.ParquetFile:
        # Without these two, a whole row group is held, however large it is.
        return pq.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False)

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        with self._open() as file:
            stored = file.schema_arrow.names
        names = list(self.options.names) or stored
        if len(names) != len(stored):
            raise ValueError(
                f"--names gives {len(names)} names, but there are {len(stored)} columns"
            )
        indices = [j for j, name in enumerate(names) if name.startswith("__index_level_")]
        return Layout(Names(names), padding=indices)

    def _read(self, layout: Layout, positions: Sequence[int], share: slice) -> Iterator[RawRows]:
        with self._open() as file:
            stored, groups = file.schema_arrow.names, range(file.num_row_groups)
            firsts = np.cumsum([1, *(file.metadata.row_group(g).num_rows for g in groups)])
            names = {j: stored[j] for j in positions}
            size = max(_BLOCK_CELLS // max(len(names), 8), 256)
            for group in groups[share]:
                first = firsts[group]
                for batch in file.iter_batches(size, [group], [*names.values()], use_threads=False):
                    cells = {j: batch.column(name) for j, name in names.items()}
                    yield RawRows(np.arange(first, first + len(batch)), cells)
                    first += len(batch)
