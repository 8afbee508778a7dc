"""Properties that few hits have are held as pairs, and give the same tables as columns would."""

import random

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from tests.support import DERIVED, Project, assert_same_tables, hit
from usage_platform.core import rare
from usage_platform.core.hit import RARE, flatten
from usage_platform.deliveries.intake import take_in
from usage_platform.deliveries.repair import repair
from usage_platform.pipeline import shards
from usage_platform.pipeline.raw import pieces_of, read_day
from usage_platform.pipeline.touched import find_scope
from usage_platform.store import files, pieces
from usage_platform.store.bigquery.reading import conform

SETTINGS = {
    "clients": {"dimensions": ["properties.p1", "properties.never"], "usage": {"p": "properties.p2 = 'a'"}},
    "transforms": [{"type": "filter", "field": "properties.p3", "values": ["b"]}],
}


def some_hits(chance, count):
    """Most share client and instant with others, so that their properties decide order and duplicates."""

    def properties():
        names = chance.sample([f"p{n}" for n in range(40)] + ["P1", "P4"], chance.choice([0, 1, 1, 2, 3]))
        found = {name: chance.choice(["a", "b", "é", ""]) for name in names}
        return found | ({"p20_common": chance.choice("ab")} if chance.random() < 0.4 else {})

    return [
        hit(
            chance.choice(["ann", "bob", "cy", "di", None]),
            chance.choice([1, 2]),
            chance.choice(["12:00", "13:00"]),
            properties=properties(),
            # It sorts after the properties, and the first one of a session shows in the tables.
            user_agent__os=chance.choice(["Linux", "iOS"]),
            hit_id=chance.choice([None, None, "1", "2"]),
        )
        for _ in range(count)
    ]


def deliver(project, hits, kind):
    rows = [{**each, "tstamp": each["tstamp"].isoformat()} for each in hits]
    file = project.deliver(*hits)
    if kind == "ndjson":
        return
    flat = [row | {f"properties.{k}": v for k, v in row.pop("properties").items()} for row in rows]
    frame = pl.DataFrame(flat, infer_schema_length=None)
    frame.write_csv(file) if kind == "csv" else frame.write_parquet(file)


def holds_pairs(project):
    state, plan = project.store.state.read(), project.plan()
    day = plan.days[0]
    return RARE in read_day(pieces_of(project.store, state, day, plan.inputs[day]), day, state.key)


@pytest.mark.parametrize("seed", range(2))
def test_pairs_give_the_tables_that_columns_give(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    hits = some_hits(chance, 300)
    # Each file repeats some hits of another, and the small one has too few properties for pairs.
    batches = [hits[:150], hits[120:290], hits[285:]]
    kinds = chance.sample(["ndjson", "csv", "parquet"], 3)
    monkeypatch.setattr(files, "FILE_ROWS", 40)

    def built(name, **settings):
        project = Project(tmp_path / name, **SETTINGS, **settings)
        for batch, kind in zip(batches, kinds, strict=True):
            deliver(project, batch, kind)
        project.run()
        return project

    paired = built("paired")
    with monkeypatch.context() as patch:
        patch.setattr(pieces, "PIECE_ROWS", 400)
        sharded = built("sharded", engine={"shards": 2})
    assert holds_pairs(paired)
    paired_raw = paired.table("raw_hits")
    monkeypatch.setattr(rare, "FEW", 10_000)
    dense = built("dense")
    assert not holds_pairs(dense)

    assert_same_tables(sharded, dense, {*DERIVED, "hits", "trash"})
    assert_same_tables(paired, dense, {*DERIVED, "hits", "trash"})
    assert_frame_equal(paired_raw, dense.table("raw_hits"), check_row_order=False)
    for name in ("hits", "trash"):
        schemas = [
            [pl.read_parquet_schema(file) for day in each.store.tables.files(name).values() for file in day]
            for each in (paired, dense)
        ]
        assert schemas[0] == schemas[1]


def test_a_correction_among_rare_properties_equals_a_rebuild(tmp_path):
    hits = [
        hit(f"client{n % 100}", 1 + n // 200, properties={f"p{n % 37}": "a", f"q{n % 5}": str(n)})
        for n in range(400)
    ]
    late = [hit("client7", 1, properties={f"late{n}": "x"}) for n in range(20)]
    corrected, rebuilt = (
        Project(tmp_path / "corrected", **SETTINGS),
        Project(tmp_path / "rebuilt", **SETTINGS),
    )
    corrected.run(*hits)
    corrected.deliver(*late)
    take_in(corrected.store, print)
    scope = find_scope(corrected.store, corrected.store.state.read(), corrected.plan())
    assert scope.clients.to_list() == ["client7"]
    corrected.run()
    rebuilt.deliver(*hits)
    rebuilt.run(*late)
    assert_same_tables(corrected, rebuilt, {*DERIVED, "hits", "trash"})


def test_a_lost_part_with_rare_properties_is_recovered_a_few_rows_at_a_time(tmp_path, monkeypatch):
    hits = some_hits(random.Random(1), 300)
    repaired, whole = Project(tmp_path / "repaired", **SETTINGS), Project(tmp_path / "whole", **SETTINGS)
    repaired.run(*hits)
    whole.run(*hits)
    for file in (*repaired.folder.glob("inbox/*"), *repaired.folder.glob("warehouse/archive/*/*.parquet")):
        file.unlink()
    monkeypatch.setattr(files, "_CELLS_AT_ONCE", 2_000)
    repair(repaired.store, print)
    repaired.run()
    repaired.build(repaired.plan().days)

    assert holds_pairs(repaired)
    assert_same_tables(repaired, whole, {*DERIVED, "hits", "trash"})
    for file in repaired.folder.glob("warehouse/archive/*/*.parquet"):
        assert RARE not in pl.read_parquet_schema(file)


def test_a_hit_has_one_hash_in_pairs_and_in_columns():
    dense = pl.DataFrame([{"event": "a", f"properties.p{n % 30}": str(n % 2)} for n in range(60)])
    paired = rare.concat([dense])
    assert paired.columns == ["event", RARE]
    hashes = rare.hash_contents(paired, ["event"])
    assert (hashes.equals(rare.hash_contents(dense, ["event"])), hashes.n_unique()) == (True, 30)


@pytest.mark.parametrize(("per_hit", "count"), [(2, 1), (40, 4)])
def test_only_the_properties_that_hits_have_split_a_day(project, monkeypatch, per_hit, count):
    monkeypatch.setattr(shards, "SHARD_ROWS", 200)
    project.run(
        *(
            hit(f"client{n}", properties={f"p{(n + k) % 200}": "x" for k in range(per_hit)})
            for n in range(200)
        )
    )
    assert len(list(project.folder.glob("warehouse/hits/*/*.parquet"))) == count


def test_wide_files_are_joined_for_an_upload_a_few_rows_at_a_time(project, monkeypatch, tmp_path):
    project.run(*(hit(f"client{n}", 1 + n // 20, properties={f"p{n}": str(n)}) for n in range(40)))
    parts = [file for day in project.store.tables.files("hits").values() for file in day]
    stored = project.table("hits")
    monkeypatch.setattr(files, "_CELLS_AT_ONCE", 10 * stored.width)
    files.join_files(parts, lambda rows: conform(rows, dict(stored.schema)), tmp_path / "upload")
    assert_frame_equal(flatten(pl.read_parquet(tmp_path / "upload")), stored)
    footer = pq.read_metadata(tmp_path / "upload")
    assert max(footer.row_group(n).num_rows for n in range(footer.num_row_groups)) == 10
