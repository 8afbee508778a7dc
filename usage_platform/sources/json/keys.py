"""What the parser has to know of a key, by its dotted name."""

from collections.abc import Callable
from dataclasses import dataclass

from usage_platform.sources.json.pairs import Kind


@dataclass(frozen=True)
class Keys:
    is_wanted: Callable[[str], bool]
    is_id: Callable[[str], bool]
    # How its values are written, if a list under this key is one of {key, value}.
    pairs: Callable[[str], Kind | None]
