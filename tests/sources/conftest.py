import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import polars as pl
import pytest

from usage_platform.config.source import Source
from usage_platform.core import rare
from usage_platform.sources import Split, explain, split_file, to_hits


@dataclass
class Taken:
    split: Split
    folder: Path

    def part(self, name):
        return pl.read_parquet(self.folder / f"{name}.parquet")

    @property
    def hits(self):
        days = [self.part(name) for name in self.split.rows if name != "undated"]
        return rare.spread(rare.concat([to_hits(rows, self.split.reading, b"secret") for rows in days]))

    @property
    def filled(self):
        """Each hit without its nulls, and without the fields that say nothing new."""
        assert self.hits["original_revenue"].equals(self.hits["revenue"])
        hits = self.hits.drop("original_revenue").with_columns(pl.when("is_passive").then("is_passive"))
        return [{k: v for k, v in row.items() if v is not None} for row in hits.to_dicts()]

    @property
    def rejected(self):
        return (
            explain(self.part("undated"), self.split.reading).rows() if "undated" in self.split.rows else []
        )


@pytest.fixture
def take(tmp_path):
    """Splits text, bytes, a frame (as Parquet) or a list of objects (as NDJSON)."""
    numbers = count()

    def take(content, name="hits", days_in="UTC", **settings):
        file, into = tmp_path / f"file{next(numbers)}", tmp_path / f"parts{next(numbers)}"
        if isinstance(content, pl.DataFrame):
            content.write_parquet(file)
        else:
            content = (
                "".join(json.dumps(row) + "\n" for row in content) if isinstance(content, list) else content
            )
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        split = split_file(file, Source(**settings), days_in, into, name=name)
        assert json.loads(json.dumps(split.reading)) == split.reading
        assert {path.name for path in into.iterdir()} == {f"{part}.parquet" for part in split.rows}
        return Taken(split, into)

    return take
