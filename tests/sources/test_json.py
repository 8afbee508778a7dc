"""A line of JSON reads the same alone and among many."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.fuzz import json_lines
from usage_platform.core import rare
from usage_platform.core.errors import InputError
from usage_platform.sources import explain, hits, to_hits
from usage_platform.sources.json import parsed_copy, shapes
from usage_platform.sources.json import parsing as json_values
from usage_platform.sources.json.keys import Keys

READING = {"format": "native", "columns": {}, "site_id": None}
START = '{"tstamp":"2026-01-31T12:00:00Z","client_id":"a"'
MANY = 20
LARGE_OBJECT = {f"k{n}": n for n in range(40)}


def line(value, key="v"):
    return f'{START},"{key}":{value}}}'


def filled(lines):
    found = rare.spread(to_hits(pl.DataFrame({"_json": lines}), READING, b""))
    return [{k: v for k, v in hit.items() if v is not None} for hit in found.to_dicts()]


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(json_values, "MANY_LINES", 10)
    monkeypatch.setattr(json_values, "SAMPLE_LINES", 5)


@pytest.fixture
def slow_lines(monkeypatch):
    """The lines whose values Python has read."""
    seen, real = [], json_values._parse_each

    def watch(lines, rows, keys):
        seen.extend(lines.gather(rows))
        return real(lines, rows, keys)

    monkeypatch.setattr(json_values, "_parse_each", watch)
    return seen


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("2.0", "2"),
        ("1.50", "1.5"),
        ("1e21", "1" + "0" * 21),
        ("-7", "-7"),
        ("9" * 30, "9" * 30),
        ("true", "true"),
        ('"2.0"', "2.0"),
        ('"null"', "null"),
        ("null", None),
        (r'"\"a\" \\ \/ \u00e9 \ud83d\ude00\n"', '"a" \\ / é 😀\n'),
        ('[1.0,{"a":"b"}]', '[1, {"a": "b"}]'),
        ('1,"v":2', "1"),
        (r'[{"a\"b":1}]', r'[{"a\"b": 1}]'),
        (r'[{"a\nb":1}]', r'[{"a\nb": 1}]'),
        ('[{"a":1,"a":2}]', '[{"a": 1, "a": 2}]'),
        (r'"cut \ud83d"', "cut ?"),
        (r'"\ude00 cut"', "? cut"),
        (r'"\ud83d\ufe0f"', "?\ufe0f"),
        ("NaN", None),
        (r'["C:\\temp"]', r'["C:\\temp"]'),
        (r'[2.0,"\n\r"]', r'[2, "\n\r"]'),
        (r'["\t"]', r'["\t"]'),
        (r'["27\" wide"]', r'["27\" wide"]'),
        pytest.param(*[json.dumps([{'27" n': 1, **LARGE_OBJECT}])] * 2, id="quote in a key"),
        pytest.param(json.dumps([LARGE_OBJECT]), json.dumps([LARGE_OBJECT]), id="large object"),
        pytest.param(json.dumps([{"a": LARGE_OBJECT}]), json.dumps([{"a": LARGE_OBJECT}]), id="nested"),
    ],
)
@pytest.mark.parametrize(("copies", "others"), [(1, []), (1, ["oops"]), (MANY, []), (MANY, ["oops"])])
def test_a_value_is_spelled_alike_among_any_lines(written, read, copies, others):
    assert filled([line(written)] * copies + others)[0].get("properties.v") == read


@pytest.mark.parametrize(
    "value",
    ["CORP\\tom", "a\\/b", '"\n', ["C:\\"], LARGE_OBJECT],
    ids=["backslash", "slash", "escapes", "list", "large object"],
)
@pytest.mark.parametrize(("copies", "others"), [(1, []), (1, ["oops"]), (MANY, [])])
def test_a_value_in_a_list_of_pairs_keeps_its_text(value, copies, others):
    lines = [line(json.dumps([{"key": "login", "value": value}]), "ids")] * copies + others
    assert filled(lines)[0]["ids.login"] == (value if isinstance(value, str) else json.dumps(value))


@pytest.mark.parametrize(
    ("key", "written", "read"),
    [
        ("user", {"properties": ["a"]}, {"user_properties": '["a"]'}),
        ("app", {"info": '{"a":1}'}, {"app_info": '{"a":1}'}),
        ("ids", {"": ["a"]}, {"ids": '["a"]'}),
        ("properties", ["a"], {"properties": '["a"]'}),
        ("properties", [{"name": "a", "value": 1}], {"properties": '[{"name": "a", "value": 1}]'}),
        ("properties", [{"key": "a", "value": 2}, {"value": 1}], {"a": "2", "properties": '[{"value": 1}]'}),
        ("properties", [{"key": "a", "val": 1}], {"properties": '[{"key": "a", "val": 1}]'}),
        ("properties", [{"key": "a", "value": 1, "type": "int"}, {"key": "b"}], {"a": "1"}),
        ("properties", [], {}),
        ("user_properties", [{"key": "plan", "value": "pro"}], {"user_properties_plan": "pro"}),
        ("event_params", [{"key": "a", "value": 2.0}], {"event_params_a": "2"}),
        ("event_params", [{"key": "a", "value": {"int_value": None, "b": 1}}], {"event_params_a": "1"}),
        ("event_params", [{"key": "a", "value": {"b": 1, "c": 2}}], {"event_params_a": '{"b": 1, "c": 2}'}),
        ("event_params", [{"key": "a", "value": {"string_value": ["\\"]}}], {"event_params_a": r'["\\"]'}),
        ("event_params", [{"key": "a", "value": {"int_value": 1, "b": 2}}], {"event_params_a": "1"}),
        ("event_params", [{"key": "a", "value": {"set_timestamp_micros": 1}}], {}),
    ],
)
@pytest.mark.parametrize(("copies", "others"), [(1, []), (1, ["oops"]), (MANY, []), (MANY, ["oops"])])
def test_no_value_is_lost_for_its_name(key, written, read, copies, others):
    hit = filled([line(json.dumps(written), key)] * copies + others)[0]
    assert {k.removeprefix("properties."): v for k, v in hit.items() if k.startswith("properties.")} == read


@pytest.mark.parametrize(("copies", "others"), [(1, []), (1, ["oops"]), (MANY, []), (MANY, ["oops"])])
def test_pairs_give_way_to_other_keys_of_their_name(copies, others):
    pairs = '[{"key":"a","value":2}]'
    hit = filled(
        [line(f'{pairs},"properties.a":1,"ids":{pairs},"ids[]":[3]', "properties")] * copies + others
    )[0]
    assert [hit[name] for name in ("properties.a", "properties.a_2", "properties.ids")] == ["1", "2", "[3]"]


def test_ga4_pairs_keep_to_the_quick_way(slow_lines):
    value = {"string_value": None, "int_value": "1", "set_timestamp_micros": "5"}
    lists = [[], None, [{"key": "a"}], [{"key": "a", "value": value}]]
    found = filled([line(json.dumps(pairs), "user_properties") for pairs in lists] * MANY)
    assert [hit.get("properties.user_properties_a") for hit in found[:4]] == [None, None, None, "1"]
    assert slow_lines == []


def test_a_shape_from_other_lines_loses_no_new_key_or_type():
    def params(**value):
        return line(json.dumps([{"key": "a", "value": value}]), "event_params")

    keys = Keys(lambda _: True, lambda _: False, {"event_params": "typed"}.get)
    usual = [params(string_value="x", double_value=None)] * MANY
    shape = json_values.parse(pl.Series(usual), keys).shape
    parsed = json_values.parse(pl.Series([params(double_value=0.5), line(1), *usual]), keys, shape)
    assert parsed.columns["event_params.a"].to_list() == [None, None, *"x" * MANY]
    assert {(0, "event_params.a", "0.5"), (1, "v", "1")} <= set(parsed.cells.rows())


@pytest.mark.parametrize("others", [0, MANY])
def test_a_repeated_key_of_pairs_keeps_its_values_in_order(others):
    pairs = json.dumps([{"key": "a", "value": value} for value in ("", "x", None, "y")])
    hit = filled([line(pairs, "properties")] * (1 + others))[0]
    assert (hit["properties.a"], hit["properties.a_2"]) == ("x", "y")


@pytest.mark.parametrize("value", ["1,", "[1,]", '{"a":1,}', "inf", "nan", "01", "1.", '"a\tb"', r'"\x"'])
@pytest.mark.parametrize("usual", ["1", "[1]", '{"a":1}'])
def test_a_fault_in_a_value_that_nobody_reads_is_found_among_many_lines(take, value, usual):
    lines = [line(usual)] * MANY
    lines[11] = line(value)
    taken = take("\n".join(lines))
    assert taken.split.rows == {"2026-01-31": MANY - 1, "undated": 1}
    assert [(number, reason[:14]) for number, reason, _ in taken.rejected] == [(12, "malformed JSON")]


@pytest.mark.parametrize("place", [0, 11])
@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("depth", [65, 200_000])
def test_one_deep_line_among_many_is_refused(take, place, closed, depth):
    lines = [line("[1]")] * MANY + ["oops"]
    lines[place] = line("[" * (depth - 1) + "]" * (depth - 1) * closed)
    with pytest.raises(InputError, match=f"line {place + 1:,} is nested more than 64"):
        take("\n".join(lines))


def test_only_odd_lines_take_the_slow_way(slow_lines):
    odd = ["oops", "[1]", line("NaN"), line(r'"\ud83d"'), line('[1] "w":2')]
    found = filled([line("[1]")] * 5 * MANY + odd)
    assert slow_lines == odd
    assert [hit.get("properties.v") for hit in found[-6:]] == ["[1]", None, None, None, "?", None]


def test_a_key_that_is_an_object_in_some_lines_keeps_to_the_quick_way(slow_lines):
    found = filled([line('{"a":1}')] * MANY + [line(5.0)] * MANY + [line("[1]")] * MANY)[::MANY]
    assert [(hit.get("properties.v_a"), hit.get("properties.v")) for hit in found] == [
        ("1", None),
        (None, "5"),
        (None, "[1]"),
    ]
    assert slow_lines == []


def test_sparse_keys_keep_to_the_quick_way(slow_lines, monkeypatch):
    monkeypatch.setattr(shapes, "MANY_KEYS", 4)
    monkeypatch.setattr(json_values, "SAMPLE_LINES", 12)
    found = filled([line(json.dumps({f"p{n}": n / 2}), "properties") for n in range(40)])
    assert [hit[f"properties.p{n}"] for n, hit in enumerate(found)] == [f"{n / 2:g}" for n in range(40)]
    assert slow_lines == []


@pytest.mark.parametrize("key", ["a/b", "~0", "*", "$.a", "a'b", "0", "é", "^a$", "", "CLIENT_ID"])
def test_any_key_is_cut(slow_lines, key):
    assert filled([line(1, key)] * MANY)[0] == filled([line(1, key)])[0]
    assert slow_lines == [line(1, key)]


def test_the_parsed_copy_gives_the_hits_of_the_lines(take, monkeypatch):
    monkeypatch.setattr(parsed_copy, "LEAST_LINES", MANY)
    lines = [line(n / 2) for n in range(200)] + [
        line("NaN"),
        line('[{"key":"a","value":1.10}]', "ids"),
        "oops",
    ]
    taken = take("\n".join([*lines, line(1, "rare")]))
    rows = taken.part("2026-01-31")
    assert rows["_json"].to_list() == [*lines[:-1], line(1, "rare")]
    assert to_hits(rows.drop("_json"), READING, b"").equals(to_hits(rows.select("_json"), READING, b""))
    assert taken.hits["ids.a"].drop_nulls().to_list() == ["1.10"]
    assert taken.rejected == [(203, "malformed JSON: Expecting value", "oops")]


def test_the_copy_names_no_key_that_its_days_lines_lack(take, monkeypatch):
    monkeypatch.setattr(parsed_copy, "LEAST_LINES", MANY)
    taken = take("\n".join([line(1, "ann")] * MANY + [line(1, "bob").replace("01-31", "01-30")] * MANY))
    assert [b"ann" in (taken.folder / f"2026-01-{day}.parquet").read_bytes() for day in (30, 31)] == [
        False,
        True,
    ]


def test_slices_give_the_hits_of_the_whole(monkeypatch):
    rows = pl.DataFrame({"_json": [line(n, f"p{9 - n}") for n in range(7)]})
    whole = to_hits(rows, READING, b"")
    monkeypatch.setattr(hits, "SLICE_LINES", 2)
    assert to_hits(rows, READING, b"").equals(whole)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text('\\"/\nté😀[{', max_size=4)
PAIRS = st.lists(st.fixed_dictionaries({"key": st.sampled_from("ab"), "value": SCALARS}), max_size=2)
OBJECTS = st.fixed_dictionaries(
    {},
    optional={
        "tstamp": st.sampled_from([1769860800, 1.7698608e12, "2026-01-31", "soon"]),
        "revenue": SCALARS,
        "ids": PAIRS,
        "page": st.none() | st.fixed_dictionaries({}, optional={"url": SCALARS, "": SCALARS}),
        "page.url": SCALARS,
        "list": st.lists(SCALARS, max_size=2),
        "hit_id": SCALARS,
        "properties": SCALARS | st.dictionaries(st.sampled_from(["a", "A", "a.b"]), SCALARS | PAIRS),
    },
)


def test_cut_lines_give_the_hits_and_reasons_of_single_lines():
    def reasons(lines):
        return explain(pl.DataFrame({"_json": lines}), READING)["reason"].to_list()

    @settings(max_examples=50, derandomize=True, database=None, deadline=None, phases=["generate"])
    @given(st.lists(OBJECTS.map(json.dumps) | st.just("{oops"), min_size=2, max_size=3))
    def check(lines):
        assert filled(lines * 5) == [filled([each])[0] for each in lines] * 5
        assert reasons(lines * 5) == [reasons([each])[0] for each in lines] * 5

    check()


def as_object(members):
    return "{" + ",".join(f'"{name}":{value}' for name, value in members) + "}"


NAMES = st.sampled_from(["a", "A", "a.b", "b", "", "id", "ids", "key", "value", "event_params", "int_value"])
TEXTS = st.recursive(
    SCALARS.map(json.dumps)
    | st.sampled_from(["1.10", "7.00", "-0", "-0.0", "1E2", "1e-7", "9" * 40, "1e400"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(NAMES, inner), max_size=3).map(as_object)
        | st.tuples(NAMES, inner).map(lambda pair: f'[{{"key":"{pair[0]}","value":{pair[1]}}}]')
    ),
    max_leaves=5,
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.tuples(NAMES, TEXTS), max_size=4).map(as_object), min_size=1, max_size=4))
def test_lines_with_clashing_keys_read_alike_together_and_alone(lines):
    json_lines("\n".join(lines).encode())
