"""Finding the columns that a user names: by name, position, range or pattern."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from switchflow.tables.spelling import tidy
from switchflow.tables.table import require_names

LAST, REST = "last", "rest"

_POSITION = re.compile(r"c?(\d+)")
_RANGE = re.compile(r"(c?\d+)-(c?\d+|last)|(.*):(.*)")


def positional_name(index: int) -> str:
    """The name of a column that has none: c1, c2, ..."""
    return f"c{index + 1}"


def name_key(name: str) -> str:
    """What is left of a name without its case, and its spaces, dots, brackets and underscores."""
    return re.sub(r"[\s_.()\[\]]+|(?<=\w)-(?=\w)", " ", name).strip().casefold()


def name_hints(specs: Iterable[str], width: int) -> set[str]:
    """The keys of those `specs` that can only be names, in a table with `width` columns."""
    ends = (end for spec in specs for end in {spec, *spec.split(":")})
    keys = {name_key(tidy(end)) for end in ends} - {LAST, REST}
    return {key for key in keys if key and not (key.isdecimal() and int(key) <= width)}


class Names:
    """A file's column names, or those that the user has `given` in their place, for look-up."""

    def __init__(self, names: Sequence[str], given: Collection[str] = ()) -> None:
        self.names = list(given or names)
        if len(self.names) != len(names):
            raise ValueError(f"--names gives {len(given)} names to {len(names)} columns")
        self._exact, self._loose = defaultdict(list), defaultdict(list)
        for index, name in enumerate(self.names):
            self._exact[name].append(index)
            self._loose[name_key(name)].append(index)

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def index(self, name: str) -> int:
        """The column with this name, or else the only one that is written nearly so."""
        found = self._matches(name)
        if not found:
            require_names([name], self.names)
        if len(found) > 1:
            raise ValueError(
                f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}: rename one, "
                f"in the file or with --names"
            )
        return found[0]

    def select(self, spec: str) -> list[int]:
        """The columns meant by a name, a position from 1, `last`, `2-5`, `a:b` or `theta_*`."""
        if spec not in self:
            if found := [j for j, name in enumerate(self.names) if fnmatchcase(name, spec)]:
                return found
            if ends := _RANGE.fullmatch(spec):
                first = self._one(ends[1] or ends[3] or "1")
                last = self._one(ends[2] or ends[4] or LAST)
                if first > last:
                    raise ValueError(f"the range {spec!r} runs backwards")
                return list(range(first, last + 1))
        return [self._one(spec)]

    def _one(self, spec: str) -> int:
        if spec not in self:
            if spec == LAST:
                return len(self.names) - 1
            if position := _POSITION.fullmatch(spec):
                if not 1 <= int(position[1]) <= len(self.names):
                    raise ValueError(
                        f"there is no column {spec}: positions run from 1 to {len(self.names)}"
                    )
                return int(position[1]) - 1
        return self.index(spec)

    def _matches(self, name: str) -> list[int]:
        exact = self._exact.get(name) or self._exact.get(tidy(name))
        return exact or self._loose.get(name_key(tidy(name)), [])
