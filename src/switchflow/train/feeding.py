"""One worker's training batches: from the sample if that is the table, or from a second pass."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from switchflow.arrays import Floats
from switchflow.train.batches import Matrices, copy_keys, ordered_batches, shuffled_batches
from switchflow.train.census import Census
from switchflow.train.preparation import Preparation
from switchflow.train.rounds import Round
from switchflow.train.shuffling import Shuffle, scratch_file
from switchflow.train.sources import Source
from switchflow.train.surrogate import with_imagined
from switchflow.train.team import Team
from switchflow.train.trainer import Batch, Trainer


class Feed:
    """This worker's part of each step's rows. It depends on `seed` and the step, so a fit resumes.

    Args:
        own_rows: The complete rows in this worker's share of the table.
    """

    def __init__(
        self,
        source: Source,
        census: Census,
        own_rows: int,
        prepared: Preparation,
        team: Team,
        seed: int,
    ) -> None:
        self.source, self.census, self.own_rows = source, census, own_rows
        self.prepared, self.team, self.seed = prepared, team, seed
        self.size = self._own_part(prepared.recipe.batch)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Shuffle the table, if it is larger than the sample. Ask for `batches` within."""
        prepared = self.prepared
        if self.census.is_whole:
            yield
            return
        file = scratch_file(self.source.in_memory)
        try:
            shuffle = Shuffle(file, _packed(prepared.training[:0]).shape[1])
            offered = self.team.each(lambda: self._fill(shuffle))
            # Shares may differ in size and in kind, and each must count as much as it is large.
            importance = shuffle.offered / float(np.mean(offered))
            self._streamed = partial(self._shuffled, shuffle, importance)
            yield
        finally:
            # On a full disk, closing would fail again at the rows that could not be written.
            with suppress(OSError):
                file.close()

    def batches(self, trainer: Trainer, stop: Callable[[], bool]) -> Iterator[Batch]:
        """The batches for the rest of the trainer's round, unless `stop()` comes to hold first."""
        if not self.census.is_whole:
            return self._streamed(trainer.round_step)
        prepared, rows = self.prepared, self.prepared.training
        if trainer.round is Round.IMAGINED:
            rows = self.team.led(lambda: self._imagined(stop))
        size, rng = self._own_part(trainer.recipe.batch), self._rng(trainer.round)
        batches = shuffled_batches(rows, prepared.targets, prepared.start, size, rng)
        return itertools.islice(batches, trainer.round_step, None)

    def _own_part(self, batch: int) -> int:
        return -(-batch // self.team.size)

    def _imagined(self, stop: Callable[[], bool]) -> Matrices:
        prepared, rng = self.prepared, np.random.default_rng(self.seed)
        return with_imagined(
            prepared.training, prepared.redrawn, prepared.recipe, rng, "Imagining rows", stop
        )

    def _fill(self, shuffle: Shuffle) -> int:
        used = self.prepared.recipe.steps * self.size
        shuffle.write(self._training_rows(), used / max(self.own_rows, used), self._rng(0))
        return shuffle.offered

    def _training_rows(self) -> Iterator[Floats]:
        targets, judges, count = self.prepared.targets, self.prepared.held_out_keys, 0
        with self.team.progress("Shuffling", self.own_rows) as advance:
            for rows in (part.rows for part in self.source.parts(self.team) if len(part.rows)):
                matrices = Matrices.of(rows, targets, self.prepared.givens)
                keys = copy_keys(matrices, targets, rows.places, self.prepared.varied)
                packed = _packed(matrices)
                packed[:, -1] = self.census.normalised(rows.weights)
                yield packed[judges.take(judges.searchsorted(keys), mode="clip") != keys]
                count += len(rows)
                advance(len(rows))
        if count != self.own_rows:
            raise ValueError("the table changed while it was being read")

    def _shuffled(self, shuffle: Shuffle, importance: float, first_step: int) -> Iterator[Batch]:
        prepared, dim = self.prepared, len(self.prepared.targets.columns)
        if not shuffle.rows:
            one = Batch(*(tensor[:1] for tensor in prepared.seen))
            yield from itertools.repeat(one._replace(weights=0 * one.weights))
        steps = max(shuffle.chunk_rows // self.size, 1)
        first_chunk, skipped = divmod(first_step, steps)
        for index in itertools.count(first_chunk):
            chunk, rng = shuffle.chunk(index, steps * self.size), self._rng(1 + index)
            x, y, weight = np.split(chunk, [dim, -1], axis=1)
            rows = Matrices(x, y, importance * weight[:, 0], prepared.training.expansion)
            order = rng.permutation(len(rows))[: steps * self.size]
            batches = ordered_batches(rows, order, prepared.targets, prepared.start, self.size, rng)
            yield from itertools.islice(batches, skipped if index == first_chunk else 0, None)

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.team.rank, stream])


def _packed(rows: Matrices) -> Floats:
    return np.column_stack([rows.x, rows.y, rows.weights])
