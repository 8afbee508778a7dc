import re
from contextlib import suppress
from datetime import UTC, date, datetime
from random import Random

import duckdb
import polars as pl
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st

from usage_platform.core.errors import UsageError
from usage_platform.core.hit import nest
from usage_platform.sql.conditions import compile_condition
from usage_platform.sql.dialect import DEFINITIONS, to_duckdb
from usage_platform.sql.functions import NAMES

ROWS = pl.DataFrame(
    {
        "page.url.raw": ["https://Example.com/a_b?q=1", "http://me@shop.test:80/axb", "", None],
        "event": ["pageview", "Café 50%", "12", None],
        "count": pl.Series([7, -7, 0, None], dtype=pl.Int32),
        "revenue": [2.5, 10.0, -0.5, None],
        "flag": [True, False, False, None],
        "day": [date(2026, 3, 1), date(2026, 3, 2), date(2025, 12, 31), None],
        "tstamp": [datetime(2026, 3, 1, hour, 30, tzinfo=UTC) for hour in (0, 12, 23)] + [None],
    }
)
seeded = settings(derandomize=True, database=None, deadline=None)

# The answer for each row: True, False or null (-).
CASES = {
    "flag": "TFF-",
    "flag <> TRUE": "FTT-",
    "flag IS NOT TRUE": "FTTT",
    "NOT flag OR TRUE": "TTTT",
    "flag AND NULL": "-FF-",
    "event IS NULL": "FFFT",
    "event = NULL": "----",
    "event IS DISTINCT FROM 'pageview'": "FTTT",
    "EVENT = \"pageview\" AND `Page.URL.raw` != ''": "TFF-",
    "event IN ('12', 'x')": "FFT-",
    "event NOT IN ('12', NULL)": "--F-",
    "event NOT IN ('a', 'b', 'c', 'd', '12')": "TTF-",
    "count IN UNNEST([0, 1, 2, 3, 7.0])": "TFT-",
    "count BETWEEN -7 AND 0.5": "FTT-",
    "page.url.raw LIKE '%a_b%'": "TTF-",
    r"page.url.raw LIKE '%a\\_b%'": "TFF-",
    r"event LIKE r'%50\%'": "FTF-",
    "event LIKE 'Caf_ %'": "FTF-",
    "event LIKE 'PAGE%' OR event LIKE '1.'": "FFF-",
    "page.url.raw LIKE '%'": "TTT-",
    "page.url.raw NOT LIKE ''": "TTF-",
    "event LIKE ANY ('page%', '%2')": "TFT-",
    "event NOT LIKE ALL ('page%', '%2')": "FTF-",
    r"REGEXP_CONTAINS(event, r'\d+')": "FTT-",
    r"REGEXP_EXTRACT(page.url.raw, r'q=(\d)') = '1'": "T---",
    r"REGEXP_EXTRACT(event, r'\d+') = '50'": "-TF-",
    "CONTAINS_SUBSTR(page.url.raw, 'EXAMPLE.')": "TFF-",
    "STARTS_WITH(LOWER(event), 'café') OR ENDS_WITH(UPPER(event), 'VIEW')": "TTF-",
    "NET.HOST(page.url.raw) IN ('Example.com', 'shop.test')": "TT--",
    "LENGTH(event) = 8": "TTF-",
    "STRPOS(event, '5') = 6": "FTF-",
    "SUBSTR(event, -3, 2) = '50' OR SUBSTR(event, 2) = '2'": "FTT-",
    "LEFT(event, 1) || RIGHT(event, 1) = 'pw'": "TFF-",
    "CONCAT(event, '!', revenue) = 'Café 50%!10'": "FTF-",
    "REPLACE(event, '50', '$0') = 'Café $0%'": "FTF-",
    "TRIM(' a ') = LTRIM(RTRIM('xax', 'x'), 'x')": "TTTT",
    "IFNULL(event, 'none') = 'none'": "FFFT",
    "COALESCE(NULLIF(count, 0), revenue, 1) < 0": "FTTF",
    "IF(flag, 1, 2) = 2": "FTTT",
    "CASE event WHEN '12' THEN TRUE WHEN 'pageview' THEN FALSE END": "F-T-",
    "CASE WHEN count > 0 THEN 'a' WHEN count > -9 THEN 'b' ELSE 'c' END = 'b'": "FTTF",
    "GREATEST(count, 1) = 1 AND LEAST(count, 1) < 1": "FTT-",
    "count / 2 = 3.5": "TFF-",
    "SAFE_DIVIDE(1, count) > 0": "TF--",
    "MOD(count, 4) = -3": "FTF-",
    "MOD(1, count) = 1": "TT--",
    "ABS(count) * 1000000000 - 1 > 0": "TTF-",
    "BIT_COUNT(count & 0x7F) = 3": "TFF-",
    "SAFE_CAST(event AS INT64) > 9": "--T-",
    "CAST(event AS FLOAT64) > 9": "--T-",
    "CAST(revenue AS INT64) IN (3, -1)": "TFT-",
    "CAST(flag AS STRING) = 'true'": "TFF-",
    "tstamp >= '2026-03-01 12:30:00'": "FTT-",
    "tstamp < TIMESTAMP '2026-03-01 12:00:00-01'": "TTF-",
    "tstamp < TIMESTAMP(day, 'Asia/Tokyo')": "FTF-",
    "day NOT IN ('2026-03-01', '2026-04-01', '2026-05-01', '2026-06-01', '2026-07-01')": "FTT-",
    "tstamp IN ('2026-03-01 00:30', '2026-04-01', '2026-05-01', '2026-06-01', '2026-07-01')": "TFF-",
    "day IN ('2026-03-01', DATE '2026-3-2')": "TTF-",
    "DATE(tstamp) = day": "TFF-",
    "DATE(tstamp, 'Asia/Tokyo') = '2026-03-02'": "FFT-",
    "DATE_DIFF(day, '2026-03-01', DAY) = 1": "FTF-",
    "EXTRACT(DAYOFWEEK FROM day) = 1": "TFF-",
    "EXTRACT(HOUR FROM tstamp AT TIME ZONE 'Asia/Tokyo') = 9": "TFF-",
    "flag -- why\n/* and */ OR count = 0; # done": "TFT-",
}


def answers(sql, rows=ROWS, **options):
    condition = compile_condition(sql, rows.schema, **options)
    found = rows.with_columns(answer=condition)["answer"]
    assert found.dtype == pl.Boolean
    return "".join({True: "T", False: "F", None: "-"}[value] for value in found)


@pytest.mark.parametrize(("sql", "expected"), CASES.items())
def test_conditions_mean_what_they_mean_in_bigquery(sql, expected):
    assert answers(sql) == expected


def test_every_function_on_offer_has_a_case():
    assert [name for name in NAMES if not any(re.search(rf"\b{name}\(", sql) for sql in CASES)] == []


def test_times_without_an_offset_are_in_the_given_zone():
    assert answers("tstamp >= '2026-03-02'", timezone="Asia/Tokyo") == "FFT-"
    assert answers("DATE(tstamp) = '2026-03-02'", timezone="Asia/Tokyo") == "FFT-"


def test_open_fields_are_text_and_spelled_as_the_readers_do():
    condition = compile_condition("IDS.Email = properties.`Plan Name`", {}, open_fields=True)
    assert condition.meta.root_names() == ["ids.email", "properties.plan_name"]


def test_a_long_list_of_alternatives_compiles():
    assert answers(" OR ".join(f"count = {number}" for number in range(1100))) == "TFT-"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("evnt = 'x'", "unknown column `evnt`. Did you mean `event`.*page.url.raw"),
        ("url = 'x'", "Did you mean `page.url.raw`"),
        ("ids.email = 'x'", "unknown column `ids.email`"),
        ("event = purchase", "put it in quotes: 'purchase'"),
        ("event = \u201cpurchase\u201d", "typographic quote"),
        ("event > 5", "`5` is INT64 but `event` is STRING.*SAFE_CAST"),
        ("flag = 'true'", "`flag` is BOOL but `'true'` is STRING"),
        ("tstamp > day", "`day` is DATE but `tstamp` is TIMESTAMP"),
        ("event", "`event` is STRING, where BOOL is needed"),
        ("day > '03/04/2026'", "is no DATE"),
        ("day > CURRENT_DATE", "same answer on every day"),
        ("count = 99999999999999999999", "too large"),
        ("RAND() < 0.5", r"`RAND\(\)` is not supported.*REGEXP_CONTAINS"),
        ("event ILIKE 'x'", "not supported"),
        ("event IN (SELECT 'x')", "needs a list of values"),
        ("REGEXP_CONTAINS(event, '(?<=a)b')", "no valid regular expression: look-around"),
        ("REGEXP_CONTAINS(event, event)", "must be text in quotes"),
        ("REGEXP_EXTRACT(event, '(a)(b)') = ''", "one group"),
        ("REGEXP_EXTRACT(event, 'a', 2) = ''", "more arguments"),
        ("DATE(tstamp, 'Mars') = day", "unknown time zone"),
        (r"event LIKE 'a\\'", "lone backslash"),
        ("event = 'open", "never closed"),
        ("event =", "cannot read the SQL near `event =`"),
        ("flag; flag", "no `;`"),
        ("flag flag2", "not supported"),
        ("", "empty"),
    ],
)
def test_the_rest_is_refused_by_name(sql, message):
    with pytest.raises(UsageError, match=message):
        compile_condition(sql, ROWS.schema)


# Each placeholder stands for an expression of a kind: condition, text, integer, number or date.
GRAMMAR = {
    "c": [
        *("flag", "TRUE", "NULL", "NOT <c>", "<c> AND <c>", "<c> OR <c>", "<c> IS TRUE", "<c> IS NOT FALSE"),
        *("<t> = <t>", "<t> < <t>", "<n> >= <n>", "<n> != <i>", "<d> <= <d>", "<t> IS NULL", "<c> = <c>"),
        *("<t> IN (<t>, <t>)", "<i> NOT IN (0, 1, 2, 7, 12)", "<n> BETWEEN <n> AND <n>", "<t> LIKE <p>"),
        *("<t> NOT LIKE <p>", "<n> IS DISTINCT FROM <n>", "STARTS_WITH(<t>, <t>)", "ENDS_WITH(<t>, <t>)"),
    ],
    "t": [
        *("event", "page.url.raw", "'12'", "LOWER(<t>)", "<t> || <t>", "COALESCE(<t>, <t>)", "LEFT(<t>, 2)"),
        *(
            "IF(<c>, <t>, <t>)",
            "NULLIF(<t>, <t>)",
            "SUBSTR(<t>, 2, 3)",
            "CAST(<i> AS STRING)",
            "NET.HOST(<t>)",
        ),
        *("REPLACE(<t>, 'a', '')", "RIGHT(<t>, 3)", "REGEXP_EXTRACT(<t>, '[0-9]+')"),
    ],
    "i": [
        *("count", "2", "0", "<i> - <i>", "<i> * <i>", "MOD(<i>, <i>)", "LENGTH(<t>)", "STRPOS(<t>, 'a')"),
        *("SAFE_CAST(<t> AS INT64)", "CAST(<n> AS INT64)", "EXTRACT(DAYOFWEEK FROM <d>)", "<i> & <i>"),
        *("DATE_DIFF(<d>, <d>, DAY)", "CASE WHEN <c> THEN <i> WHEN <c> THEN <i> END", "GREATEST(<i>, <i>)"),
    ],
    "n": ["revenue", "count", "2.5", "<i>", "-<n>", "<n> + <n>", "SAFE_DIVIDE(<n>, <n>)", "ABS(<n>)"],
    "d": ["day", "DATE(tstamp)", "DATE '2026-03-01'", "LEAST(<d>, <d>)", "DATE(tstamp, 'Asia/Tokyo')"],
}


def sentence(random, kind, depth):
    if kind == "p":
        return f"r'{''.join(random.choices(['%', '%', '%', '_', 'a', '1', '2', '.', chr(92) + '_'], k=3))}'"
    form = random.choice(GRAMMAR[kind][3 if depth > 1 else 0 :] if depth else GRAMMAR[kind][:3])
    return re.sub("<([a-z])>", lambda part: f"({sentence(random, part[1], depth - 1)})", form)


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(f"SET TimeZone = 'UTC'; {DEFINITIONS}")
        connection.register("given", nest(ROWS).to_arrow())
        connection.execute("CREATE TABLE hits AS FROM given")
        yield connection


def test_random_conditions_agree_with_duckdb(database):
    random, compared = Random(28), 0
    for _ in range(250):
        sql = sentence(random, "c", 3)
        ours = answers(sql)
        # DuckDB raises where we give null, as on MOD(1, 0).
        with suppress(duckdb.Error):
            theirs = database.sql(to_duckdb(sqlglot.parse_one(f"SELECT {sql} FROM hits", read="bigquery")))
            assert ours == "".join({True: "T", False: "F", None: "-"}[row[0]] for row in theirs.fetchall()), (
                sql
            )
            compared += 1
    assert compared > 200


WORDS = [
    *ROWS.columns,
    *(f"{name}(" for name in NAMES),
    *["(", ")", ")", ")", ",", ",", "=", "<", "-", "*", "/", ".", "[", "]", ";", "||", "&", "@", "?"],
]
WORDS += [
    "AND",
    "OR",
    "NOT",
    "IS",
    "IN",
    "LIKE",
    "ANY",
    "NULL",
    "TRUE",
    "AS",
    "INT64",
    "DATE",
    "CASE",
    "WHEN",
    "THEN",
    "END",
    "FROM",
    "1",
    "1e999",
    "0x",
    "'a'",
    "'('",
    "''",
]


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(list(CASES)),
    st.integers(0, 30),
    st.integers(0, 3),
    st.lists(st.sampled_from(WORDS), max_size=3),
)
def test_a_damaged_condition_gives_answers_or_a_clear_error(sql, start, removed, added):
    tokens = re.findall(r"r?'[^']*'|[\w.]+|\S", sql)
    start %= len(tokens)
    with suppress(UsageError):
        assert len(answers(" ".join([*tokens[:start], *added, *tokens[start + removed :]]))) == ROWS.height


def test_no_condition_raises_on_extreme_values():
    rows = pl.DataFrame(
        {
            "page.url.raw": ["\0", "é" * 999, "//[", "\n"],
            "event": ["9" * 30, "nan", "0000-00-00", "\U0001f600"],
            "count": [-(2**63), 2**63 - 1, -1, 0],
            "revenue": [float("nan"), float("inf"), 1e308, -0.0],
            "flag": [True, None, False, None],
            "day": [date.min, date.max, date(2026, 9, 6), date(2011, 12, 30)],
            "tstamp": [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC), None, None],
        }
    )
    random = Random(7)
    extra = ["TIMESTAMP(day) < tstamp", "CAST(event AS DATE) = day", "CAST(tstamp AS STRING) = event"]
    for sql in [*CASES, *extra, "MOD(count, -1) = -count", *(sentence(random, "c", 3) for _ in range(50))]:
        assert len(answers(sql, rows, timezone="America/Santiago")) == rows.height
