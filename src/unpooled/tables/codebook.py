"""What a file declares beside a column's values: its labels or levels, and its missing codes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from unpooled.tables.spelling import is_number, level_key
from unpooled.text import listed, quoted


@dataclass(frozen=True)
class Codebook:
    written: Mapping[str, str] = field(default_factory=dict)  # each code's label, in their order
    missing: tuple[str, ...] = ()  # codes that were declared missing, and that no cell still holds
    is_factor: bool = False  # the cells hold the labels themselves
    alike: tuple[str, ...] = ()  # levels of a factor that have one key, such as Aa and AA
    joined: frozenset[str] = frozenset()  # keys of repeated labels that a study takes as one level

    @classmethod
    def of(cls, labels: Iterable[tuple[str, str]], missing: Iterable[str] = ()) -> "Codebook":
        missing = tuple(dict.fromkeys(missing))
        named = {level_key(code): label.strip() for code, label in labels if label.strip()}
        gone = {"", *map(level_key, missing)}
        return cls({code: label for code, label in named.items() if code not in gone}, missing)

    @classmethod
    def of_factor(cls, levels: Sequence[str]) -> "Codebook":
        uses = Counter(map(level_key, levels))
        alike = tuple(level for level in levels if (key := level_key(level)) and uses[key] > 1)
        return replace(cls.of(zip(levels, levels, strict=True)), is_factor=True, alike=alike)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Map each code to its label. A shared label gets the code too, as in `Other (4)`."""
        uses = Counter(map(level_key, self.written.values()))
        repeated = {key for key, count in uses.items() if count > 1} - self.joined
        return {
            code: f"{label} ({code})" if level_key(label) in repeated else label
            for code, label in self.written.items()
        }

    @cached_property
    def keys(self) -> dict[str, str]:
        """Map each code to the key of its label."""
        return {code: level_key(label) for code, label in self.labels.items()}

    @property
    def is_recoding(self) -> bool:
        """Say whether any label differs from its code, which is never so in a factor."""
        return any(code != key for code, key in self.keys.items())

    def level(self, key: str, spelling: str) -> tuple[str, str]:
        """Return the key and the spelling of the level that a cell stands for."""
        return self.keys.get(key, key), self.labels.get(key, spelling)

    def places(self, levels: Iterable[str]) -> list[float]:
        """Rank these levels as the file does: by numeric code, or else in the order of the list."""
        if self.is_factor or not all(map(is_number, self.keys)):
            ranks = {key: place for place, key in enumerate(self.keys.values())}
            return [ranks.get(level_key(level), len(ranks)) for level in levels]
        codes = {key: code for code, key in self.keys.items()}
        found = (codes.get(key, key) for key in map(level_key, levels))
        last = max(map(float, self.keys), default=0) + 1
        return [float(code) if is_number(code) else last for code in found]

    def codes_for(self, labels: Iterable[str]) -> list[str]:
        wanted = set(map(level_key, labels)) if self.written else set()
        return [
            code
            for code, label in self.written.items()
            if wanted & {level_key(label), self.keys[code]}
        ]

    def without(self, codes: Iterable[str]) -> "Codebook":
        gone = set(map(level_key, codes)) if self.written else set()
        return replace(self, written={c: text for c, text in self.written.items() if c not in gone})

    def in_words(self, codes: Iterable[str] | None = None) -> str:
        """List the codes with their labels, as in `1 = "male" and 2 = "female"`."""
        chosen = self.written if codes is None else codes
        pairs = (f"{quoted(code)[1:-1]} = {quoted(self.written[code])}" for code in chosen)
        return listed(pairs, quote=False, most=6)
