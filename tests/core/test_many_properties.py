"""A day whose hits have many properties is built in shards, and gives the same tables."""

from tests.support import Project, assert_same_tables, hit
from usage_platform.pipeline import shards
from usage_platform.store import pieces


def test_many_properties_split_a_day_that_would_fit_without_them(tmp_path, monkeypatch):
    # `often` is rare in one piece of the archive, and common in another.
    hits = [
        hit(f"client-{n}", **{f"p{n}": n, "often": n if n in (0, 1, 2, 3, 30) else None}) for n in range(48)
    ]
    whole, wide, plain = (Project(tmp_path / name) for name in ("whole", "wide", "plain"))
    whole.run(*hits)
    monkeypatch.setattr(shards, "SHARD_ROWS", 100)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 100)
    wide.run(*hits)
    plain.run(*(hit(f"client-{n}", p=n) for n in range(48)))
    assert [len(list(each.folder.glob("warehouse/hits/*/*.parquet"))) for each in (wide, plain)] == [3, 1]
    assert_same_tables(whole, wide)
