import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from gdperf.errors import InputError


def to_key(name: str) -> str:
    """Map variants such as `SalePrice`, `sale_price` and `Sale Price` to one key."""
    key = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"^#|[\s_-]+", "", key) or name  # a header may be written as a comment


class NameIndex:
    def __init__(self, names: Iterable[str], source: str, noun: str = "column") -> None:
        self._names, self._source, self._noun = list(names), source, noun
        self._indices: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self._names):
            if name:
                self._indices[to_key(name)].append(index)

    def __contains__(self, name: str) -> bool:
        return to_key(name) in self._indices

    def get_index(self, name: str) -> int:
        if name not in self:
            keys = difflib.get_close_matches(to_key(name), self._indices, n=1, cutoff=0)
            hint = "".join(f"; the nearest is {self._names[self._indices[k][0]]!r}" for k in keys)
            raise InputError(f"{self._source} has no {self._noun} {name!r}{hint}")
        similar = self._indices[to_key(name)]
        matches = [index for index in similar if self._names[index] == name] or similar
        if len(matches) > 1:
            pair = f"{self._noun}s {matches[0] + 1} and {matches[1] + 1}"
            raise InputError(f"{self._source}: {pair} are both named {name!r}; rename one")
        return matches[0]
