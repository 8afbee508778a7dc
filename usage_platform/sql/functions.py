"""The BigQuery functions that a condition may call, as polars expressions that never raise."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl
from sqlglot import exp

from usage_platform.core import dates
from usage_platform.core.errors import UsageError
from usage_platform.sql import terms
from usage_platform.sql.terms import NUMBERS, TYPES, Term

HOST_PATTERN = r"^\s*(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?//)?(?:[^/?#]*@)?(\[[^/?#\]]*\]|[^/?#:\s]*)"


@dataclass
class Call:
    """Hands a function its arguments, and notes which it took, so that none is ignored."""

    node: exp.Expr
    translate: Callable[[exp.Expr], Term]
    timezone: str
    unread: set[str]

    def has(self, key: str) -> bool:
        return self.node.args.get(key) is not None

    def raw(self, key: str) -> exp.Expr:
        self.unread.discard(key)
        if not isinstance(argument := self.node.args.get(key), exp.Expr):
            raise self.refusal("an argument is missing")
        return argument

    def term(self, key: str, *kinds: str) -> Term:
        term = self.translate(self.raw(key))
        return terms.expect(term, *kinds) if kinds else term

    def text(self, key: str = "this") -> pl.Expr:
        return self.term(key, "STRING").expr

    def quoted(self, key: str) -> str:
        return quoted(self.term(key))

    def whole(self, key: str, least: int) -> int:
        value = self.term(key, "INT64").value
        if not isinstance(value, int) or not least <= value < 2**31:
            raise self.refusal("positions and lengths must be plain whole numbers, lengths not negative")
        return value

    def all(self) -> list[Term]:
        self.unread -= {"this", "expression", "expressions"}
        nodes = [self.node.args.get("this"), self.node.args.get("expression"), *self.node.expressions]
        if not any(nodes):
            raise self.refusal("an argument is missing")
        return [self.translate(node) for node in nodes if node is not None]

    def zone(self) -> str:
        return dates.zone_name(self.quoted("zone")) if self.has("zone") else self.timezone

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"`{label(self.node)}`: {cause}.")


Result = tuple[pl.Expr, str] | Term


def label(node: exp.Expr) -> str:
    try:
        sql = node.sql("bigquery", comments=False)
    except (ValueError, TypeError, LookupError, AttributeError):
        # sqlglot parses some calls with missing arguments that it cannot print.
        sql = node.key.upper()
    return sql if len(sql) <= 80 else f"{sql[:77]}..."


def quoted(term: Term) -> str:
    if not isinstance(term.value, str):
        raise UsageError(f"`{term.label}` must be text in quotes here.")
    return term.value


def call(node: exp.Expr, translate: Callable[[exp.Expr], Term], timezone: str) -> Term:
    given = {key for key, value in node.args.items() if value and isinstance(value, exp.Expr | list)}
    arguments = Call(node, translate, timezone, given)
    result = FUNCTIONS[type(node)](arguments)
    if arguments.unread:
        raise arguments.refusal("it has more arguments than a condition supports")
    return replace(result, label=label(node)) if isinstance(result, Term) else Term(*result, label(node))


def _trim(call: Call) -> Result:
    text = call.text().str
    sides = {"LEADING": text.strip_chars_start, "TRAILING": text.strip_chars_end}
    strip = sides.get(call.node.args.get("position") or "", text.strip_chars)
    characters = call.quoted("expression") if call.has("expression") else None
    return call.text() if characters == "" else strip(characters), "STRING"


def _substring(call: Call) -> Result:
    text, start = call.text(), call.whole("start", -(2**31))
    rest = text.str.tail(-start) if start < 0 else text.str.slice(max(start - 1, 0))
    return rest.str.head(call.whole("length", 0)) if call.has("length") else rest, "STRING"


def _replace(call: Call) -> Result:
    text, old, new = call.text(), call.quoted("expression"), call.quoted("replacement")
    return text.str.replace_many([old], [new]) if old else text, "STRING"


def _position(call: Call) -> Result:
    text, part = call.text(), call.quoted("substr")
    before = text.str.extract(terms.regexp(f"(?s)^(.*?){pl.escape_regex(part)}"))
    return pl.when(text.is_not_null()).then((before.str.len_chars().cast(pl.Int64) + 1).fill_null(0)), "INT64"


def _contains(call: Call) -> Result:
    # sqlglot has wrapped both arguments of CONTAINS_SUBSTR in LOWER.
    text, part = (call.term(key, "STRING").expr.str.normalize("NFKC") for key in ("this", "expression"))
    return text.str.contains(part, literal=True), "BOOL"


def _regexp_extract(call: Call) -> Result:
    pattern = terms.regexp(call.quoted("expression"))
    groups = len(pl.Series([""]).str.extract_groups(pattern).struct.fields)
    if groups > 1:
        raise call.refusal("the pattern may capture one group. Write the others as (?:...)")
    call.unread.discard("group")
    return call.text().str.extract(pattern, groups), "STRING"


def _host(call: Call) -> Result:
    if not isinstance(call.node.this, exp.Host):
        raise call.refusal("of the NET functions, a condition supports NET.HOST")
    url = terms.expect(call.translate(call.raw("this").this), "STRING").expr
    return url.str.extract(HOST_PATTERN).replace("", None), "STRING"


def _concat(call: Call) -> Result:
    return pl.concat_str(terms.as_text(term) for term in call.all()), "STRING"


def _across(combine: Callable[..., pl.Expr], *kinds: str) -> Callable[[Call], Result]:
    """A function whose arguments and result have one type."""

    def function(call: Call) -> Result:
        given = [terms.expect(term, *kinds) if kinds else term for term in call.all()]
        given = terms.alike(given, call.timezone)
        return combine(*(term.expr for term in given)), given[0].kind

    return function


def _extreme(pick: Callable[..., pl.Expr]) -> Callable[[Call], Result]:
    return _across(lambda *values: pl.when(*(each.is_not_null() for each in values)).then(pick(values)))


def _remainder(left: pl.Expr, right: pl.Expr) -> pl.Expr:
    """SQL's MOD, which has the sign of the left side where polars' has that of the right."""
    return left.abs() % right.abs() * left.sign()


def _divide(call: Call) -> Result:
    left, right = (call.term(key, *NUMBERS).expr.cast(pl.Float64) for key in ("this", "expression"))
    # By a constant, polars multiplies with the inverse unless there is one row, which moves the last bit.
    divisor = right + (left * 0).fill_nan(0)
    return pl.when(right != 0).then(left / divisor), "FLOAT64"


def _choose(call: Call) -> Result:
    """IF and both forms of CASE."""
    is_case = isinstance(call.node, exp.Case)
    branches, rest = (call.node.args["ifs"], "default") if is_case else ([call.node], "false")
    call.unread -= {"ifs", "this", "true"}
    tests = [call.translate(branch.this) for branch in branches]
    if is_case and call.has("this"):
        holds = [terms.is_among(call.term("this"), [test], call.timezone) for test in tests]
    else:
        holds = [terms.expect(test, "BOOL").expr for test in tests]
    otherwise = call.term(rest) if call.has(rest) else terms.constant(None, "NULL", "NULL")
    outcomes = [call.translate(branch.args["true"]) for branch in branches]
    otherwise, *outcomes = terms.alike([otherwise, *outcomes], call.timezone)
    result = otherwise.expr
    for test, outcome in reversed([*zip(holds, outcomes, strict=True)]):
        result = pl.when(test).then(outcome.expr).otherwise(result)
    return result, otherwise.kind


def _cast(call: Call) -> Result:
    target = call.raw("to").sql("bigquery")
    kind = "FLOAT64" if target in ("NUMERIC", "BIGNUMERIC") else target
    if kind not in TYPES:
        raise call.refusal(f"a condition can cast to {', '.join(TYPES)}")
    return _converted(call, kind, call.timezone)


def _converted(call: Call, kind: str, timezone: str) -> Result:
    term = call.term("this")
    value, route = term.expr, (term.kind, kind)
    if term.kind in (kind, "NULL"):
        return terms.expect(term, kind)
    if isinstance(term.value, str) and kind in ("DATE", "TIMESTAMP"):
        return terms.typed(term.value, kind, timezone)
    if kind == "STRING":
        return terms.as_text(term), kind
    if route == ("STRING", "BOOL"):
        return value.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None), kind
    if route == ("STRING", "DATE"):
        return value.str.to_date("%Y-%m-%d", strict=False), kind
    if route == ("TIMESTAMP", "DATE"):
        return value.dt.convert_time_zone(timezone).dt.date(), kind
    if route == ("DATE", "TIMESTAMP"):
        midnight = value.cast(pl.Datetime("us"))
        early, late = (
            time.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
            for time in (midnight, midnight + timedelta(hours=1))
        )
        return early.fill_null(late).dt.convert_time_zone("UTC"), kind
    if route == ("FLOAT64", "INT64"):
        return value.round(0, "half_away_from_zero").cast(pl.Int64, strict=False), kind
    if term.kind == "STRING" and kind in NUMBERS:
        return value.str.strip_chars().cast(TYPES[kind], strict=False), kind
    if route in (("INT64", "FLOAT64"), ("INT64", "BOOL"), ("BOOL", "INT64")):
        return value.cast(TYPES[kind]), kind
    raise call.refusal(f"a condition cannot turn {term.kind} into {kind}")


_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "YEAR": lambda time: time.dt.year(),
    "QUARTER": lambda time: time.dt.quarter(),
    "MONTH": lambda time: time.dt.month(),
    "DAY": lambda time: time.dt.day(),
    "DAYOFWEEK": lambda time: time.dt.weekday() % 7 + 1,
    "HOUR": lambda time: time.dt.hour(),
    "MINUTE": lambda time: time.dt.minute(),
}


def _extract(call: Call) -> Result:
    if isinstance(call.node, exp.DayOfWeek):
        part, source = "DAYOFWEEK", call.raw("this")
    else:
        part, source = call.raw("this").name.upper(), call.raw("expression")
    if part not in _PARTS:
        raise call.refusal(f"a condition can extract {', '.join(_PARTS)}")
    timezone, kinds = call.timezone, ["TIMESTAMP"] if part in ("HOUR", "MINUTE") else ["TIMESTAMP", "DATE"]
    if isinstance(source, exp.AtTimeZone):
        timezone, source = dates.zone_name(quoted(call.translate(source.args["zone"]))), source.this
    time = terms.expect(call.translate(source), *kinds)
    local = time.expr.dt.convert_time_zone(timezone) if time.kind == "TIMESTAMP" else time.expr
    return _PARTS[part](local).cast(pl.Int64), "INT64"


def _date_diff(call: Call) -> Result:
    if call.raw("unit").name.upper() != "DAY":
        raise call.refusal("a condition can count in DAY")
    start = terms.constant(None, "DATE", "a date")
    _, late, early = (terms.expect(term, "DATE") for term in terms.alike([start, *call.all()], call.timezone))
    return (late.expr - early.expr).dt.total_days(), "INT64"


def _now(call: Call) -> Result:
    raise call.refusal("a condition must give the same answer on every day. Write the date itself")


FUNCTIONS: dict[type[exp.Expr], Callable[[Call], Result]] = {
    exp.Lower: lambda call: (call.text().str.to_lowercase(), "STRING"),
    exp.Upper: lambda call: (call.text().str.to_uppercase(), "STRING"),
    exp.Length: lambda call: (call.text().str.len_chars().cast(pl.Int64), "INT64"),
    exp.Left: lambda call: (call.text().str.head(call.whole("expression", 0)), "STRING"),
    exp.Right: lambda call: (call.text().str.tail(call.whole("expression", 0)), "STRING"),
    exp.StartsWith: lambda call: (call.text().str.starts_with(call.text("expression")), "BOOL"),
    exp.EndsWith: lambda call: (call.text().str.ends_with(call.text("expression")), "BOOL"),
    exp.RegexpLike: lambda call: (terms.matches_any(call.text(), [call.quoted("expression")]), "BOOL"),
    exp.RegexpExtract: _regexp_extract,
    exp.Contains: _contains,
    exp.Trim: _trim,
    exp.Substring: _substring,
    exp.Replace: _replace,
    exp.StrPosition: _position,
    exp.Concat: _concat,
    exp.DPipe: _concat,
    exp.NetFunc: _host,
    exp.Coalesce: _across(pl.coalesce),
    exp.Nullif: _across(lambda value, unwanted: pl.when(value.ne_missing(unwanted)).then(value)),
    exp.Greatest: _extreme(pl.max_horizontal),
    exp.Least: _extreme(pl.min_horizontal),
    exp.If: _choose,
    exp.Case: _choose,
    exp.Add: _across(operator.add, *NUMBERS),
    exp.Sub: _across(operator.sub, *NUMBERS),
    exp.Mul: _across(operator.mul, *NUMBERS),
    exp.Abs: _across(pl.Expr.abs, *NUMBERS),
    exp.Mod: _across(_remainder, "INT64"),
    exp.BitwiseAnd: _across(operator.and_, "INT64"),
    exp.BitwiseCount: _across(lambda bits: bits.bitwise_count_ones().cast(pl.Int64), "INT64"),
    exp.Div: _divide,
    exp.SafeDivide: _divide,
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Date: lambda call: _converted(call, "DATE", call.zone()),
    exp.Timestamp: lambda call: _converted(call, "TIMESTAMP", call.zone()),
    exp.Extract: _extract,
    exp.DayOfWeek: _extract,
    exp.DateDiff: _date_diff,
    exp.CurrentDate: _now,
    exp.CurrentTimestamp: _now,
}
NAMES = (
    *("ABS", "BIT_COUNT", "CAST", "COALESCE", "CONCAT", "CONTAINS_SUBSTR", "DATE", "DATE_DIFF", "ENDS_WITH"),
    *("EXTRACT", "GREATEST", "IF", "IFNULL", "LEAST", "LEFT", "LENGTH", "LOWER", "LTRIM", "MOD", "NET.HOST"),
    *("NULLIF", "REGEXP_CONTAINS", "REGEXP_EXTRACT", "REPLACE", "RIGHT", "RTRIM", "SAFE_CAST", "SAFE_DIVIDE"),
    *("STARTS_WITH", "STRPOS", "SUBSTR", "TIMESTAMP", "TRIM", "UPPER"),
)
