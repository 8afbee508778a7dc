"""Segment's calls, field by field."""

import polars as pl

from usage_platform.core.hit import is_placeholder

AT = {"timestamp": "2026-01-31T12:00:00Z"}


def test_a_groups_traits_are_not_the_persons_and_an_alias_names_both_ids(take):
    call = {**AT, "anonymousId": "a", "userId": "bob"}
    hits = take(
        [
            {**call, "type": "identify", "traits": {"email": "bob@x"}},
            {**call, "type": "group", "groupId": "corp", "traits": {"email": "ann@x"}},
            {**call, "type": "track", "event": "X", "context": {"groupId": "corp"}},
            {**call, "type": "alias", "previousId": "robert"},
        ],
        format="segment",
    ).hits
    assert hits.select("ids.email", "ids.account_id", "ids.previous_id").rows() == [
        ("bob@x", None, None),
        (None, "corp", None),
        (None, "corp", None),
        (None, None, "robert"),
    ]
    assert hits["properties.groupid"][1] == "corp"


def test_a_placeholder_is_one_in_quotes_too():
    none = ['"null"', "'undefined'", r'"\"anonymous\""', ' "0" ', '""', r"\N", '"']
    ids = pl.DataFrame({"id": [*none, '"ann"', "o'null"]})
    assert ids.select(is_placeholder(pl.col("id"))).to_series().to_list() == [True] * 7 + [False] * 2
