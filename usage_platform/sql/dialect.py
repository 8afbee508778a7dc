"""GoogleSQL as DuckDB SQL. sqlglot does most of it; this mends the cases where the answers would differ."""

import re

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from usage_platform.core.errors import UsageError
from usage_platform.sql.functions import HOST_PATTERN

# DuckDB rounds 2.5 to 2 and reads the text '2.5' as 3. BigQuery gives 3, and refuses the text.
_TO_INT64 = r"""
CREATE MACRO {cast}_int64(x) AS CASE
  WHEN typeof(x) = 'DOUBLE' THEN {cast}(round({cast}(x AS DOUBLE)) AS BIGINT)
  WHEN typeof(x) = 'VARCHAR' AND NOT regexp_full_match(x::VARCHAR, '\s*[+-]?(\d+|0[xX][[:xdigit:]]+)\s*')
    THEN {failure}
  ELSE {cast}(x AS BIGINT) END;"""

# What depends on a value's type, which only DuckDB knows. DuckDB 1.5 cannot run a stored IF, so CASE.
DEFINITIONS = rf"""
{_TO_INT64.format(cast="cast", failure="error(x::VARCHAR || ' is no INT64. Use SAFE_CAST.')")}
{_TO_INT64.format(cast="try_cast", failure="NULL")}
CREATE MACRO cast_string(x) AS CASE
  WHEN typeof(x) = 'DOUBLE' THEN regexp_replace(x::VARCHAR, '\.0$', '') ELSE x::VARCHAR END;
CREATE MACRO safe_element(items, place) AS items[GREATEST(place, 0)];
CREATE MACRO element(items, place) AS CASE
  WHEN items IS NULL OR place IS NULL OR place BETWEEN 1 AND len(items) THEN items[place]
  ELSE error('an array index is out of bounds. Use SAFE_OFFSET or SAFE_ORDINAL.') END;
CREATE MACRO substr_start(x, place) AS CASE WHEN place = 0 OR place < -length(x) THEN 1 ELSE place END;
CREATE MACRO floor_div(n, d) AS (n - (n % d + d) % d) // d;
CREATE MACRO week_number(x, first_day) AS (dayofyear(x) + 6 - (dayofweek(x) + 7 - first_day) % 7) // 7;
"""

_WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_MICROSECONDS: dict[type[exp.Expr], int] = {exp.UnixSeconds: 1_000_000, exp.UnixMillis: 1000}
# DuckDB trims only spaces.
_WHITESPACE = "".join(
    each for each in map(chr, range(0x3001)) if each.isspace() and not "\x1c" <= each <= "\x1f"
)

# How tightly BigQuery binds each. sqlglot and DuckDB take them from left to right.
_BINDING: dict[type[exp.Expr], int] = {
    exp.BitwiseOr: 1,
    exp.BitwiseXor: 2,
    exp.BitwiseAnd: 3,
    exp.BitwiseLeftShift: 4,
    exp.BitwiseRightShift: 4,
}


def to_duckdb(tree: exp.Expr) -> str:
    """SQL for a connection that has run `DEFINITIONS`."""
    tree = tree.copy()
    for mend in (_regroup, _mend_types, _mend_times, _mend_zones, _mend_syntax):
        for node in reversed(list(tree.walk())):
            mend(node)
    try:
        return tree.sql("duckdb", comments=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise UsageError(f"the query uses something that does not work on local tables: {error}") from None


def _regroup(node: exp.Expr) -> None:
    """Makes `(a & b) << c` into `a & (b << c)` where the user wrote no brackets."""
    while type(node) in _BINDING and _BINDING.get(type(left := node.this), 5) < _BINDING[type(node)]:
        node.replace(left)
        node.set("this", left.expression)
        left.set("expression", node)


def _mend_types(node: exp.Expr) -> None:
    if isinstance(node, exp.DateAdd | exp.DateSub | exp.DateTrunc):
        _keep_date(node)
    elif isinstance(node, exp.Literal) and node.is_number and not node.is_int and node.arg_key != "percent":
        _cast(node, "DOUBLE")
    elif isinstance(node, exp.Cast) and node.to.is_type("bigint"):
        node.replace(_call("try_cast_int64" if isinstance(node, exp.TryCast) else "cast_int64", node.this))
    elif isinstance(node, exp.Cast) and node.to.is_type("text") and not node.args.get("format"):
        node.replace(_call("cast_string", node.this))
    elif isinstance(node, exp.DataType) and node.is_type("decimal", "bigdecimal") and not node.expressions:
        node.replace(exp.DataType.build("DECIMAL(38, 9)"))
    elif isinstance(node, exp.BitwiseCount):
        _cast(node.this, "BIGINT")
        _cast(node, "BIGINT")
    elif isinstance(node, exp.BitwiseLeftShift):
        _cast(node.this, "BIGINT")


def _mend_times(node: exp.Expr) -> None:
    if isinstance(node, exp.Extract):
        node.replace(_extract(node.this, node.expression))
    elif type(node) in _MICROSECONDS:
        # sqlglot rounds to the nearest, and BigQuery down.
        moment = _call("epoch_us", exp.cast(node.this, "TIMESTAMPTZ"))
        node.replace(_call("floor_div", moment, exp.Literal.number(_MICROSECONDS[type(node)])))
    elif isinstance(node, exp.TimestampAdd | exp.TimestampSub) and node.text("unit").upper() == "DAY":
        # BigQuery's day has 24 hours, also when the clocks change.
        node.set("expression", exp.paren(exp.cast(node.expression, "BIGINT") * 24))
        node.set("unit", exp.var("HOUR"))


def _mend_zones(node: exp.Expr) -> None:
    """Restores the time zones that sqlglot drops from some functions' arguments and results."""
    zone = node.args.get("zone")
    has_offset = bool(re.search("%E?[zZ]", node.text("format")))
    if (isinstance(node, exp.TimeToStr) and has_offset) or (isinstance(node, exp.String) and zone):
        raise UsageError(
            "on local tables, a time cannot be written with its zone. "
            "Use FORMAT_TIMESTAMP(format, time, zone), without %z or %Z."
        )
    if isinstance(node, exp.TimeToStr) and zone:
        moment = node.this.this if isinstance(node.this, exp.TsOrDsToTimestamp) else node.this
        node.set("this", _call("timezone", zone.pop(), exp.cast(moment, "TIMESTAMPTZ")))
    elif isinstance(node, exp.StrToTime) and not has_offset:
        _at_zone(node, zone.pop() if zone else _call("current_setting", exp.Literal.string("TimeZone")))
    elif isinstance(node, exp.UnixToTime) and node.args.get("scale"):
        _at_zone(node, exp.Literal.string("UTC"))
    elif isinstance(node, exp.CurrentDatetime) and not node.this:
        node.replace(exp.cast(exp.CurrentTimestamp(), "DATETIME"))
    elif isinstance(node, exp.CurrentTime) and node.this:
        node.replace(exp.cast(_call("timezone", node.this, exp.CurrentTimestamp()), "TIME"))


def _at_zone(node: exp.Expr, zone: exp.Expr) -> None:
    node.replace(_call("timezone", zone, node.copy()))


def _extract(part: exp.Expr, moment: exp.Expr) -> exp.Expr:
    """BigQuery's EXTRACT. DuckDB's weeks are ISO weeks, and its fractions include the seconds."""
    name = part.name.upper()
    if name == "WEEK" or (isinstance(part, exp.WeekStart) and name in _WEEKDAYS):
        return _call(
            "week_number", moment, exp.Literal.number(_WEEKDAYS.index(name) if name != "WEEK" else 0)
        )
    if name in ("DATE", "TIME", "DATETIME"):
        return exp.cast(exp.cast(moment, "DATETIME"), name)
    # Without the brackets, sqlglot refuses a TIMESTAMP literal.
    value = exp.Extract(this=part, expression=exp.paren(moment))
    per_second = {"MILLISECOND": 1000, "MICROSECOND": 1_000_000}.get(name)
    return exp.paren(value % per_second) if per_second else value


def _mend_syntax(node: exp.Expr) -> None:
    if type(node) in _BINDING:
        _wrap(node, exp.Paren())
    elif isinstance(node, exp.Like):
        _wrap(node, exp.Escape(expression=exp.Literal.string("\\")))
    elif isinstance(node, exp.CountIf):
        # DuckDB's is null where BigQuery's is 0.
        node.replace(exp.Count(this=exp.Nullif(this=node.this, expression=exp.false())))
    elif isinstance(node, exp.Substring) and (start := node.args.get("start")):
        node.set("start", _call("substr_start", node.this.copy(), start))
    elif isinstance(node, exp.Trim) and not node.expression:
        node.set("expression", exp.Literal.string(_WHITESPACE))
    elif isinstance(node, exp.Bracket) and (first := node.args.get("offset")) is not None:
        # DuckDB counts a negative index from the end, and gives null past the end.
        place = exp.paren(node.expressions[0]) + (1 - first)
        node.replace(_call("safe_element" if node.args.get("safe") else "element", node.this, place))
    elif isinstance(node, exp.SafeFunc):
        node.replace(exp.Try(this=node.this))
    elif isinstance(node, exp.ArrayAgg) and isinstance(limit := node.this, exp.Limit):
        node.set("this", limit.this)
        whole = node.parent if isinstance(node.parent, exp.IgnoreNulls) else node
        whole.replace(_call("list_slice", whole.copy(), exp.Literal.number(1), limit.expression))
    elif isinstance(node, exp.NetFunc) and isinstance(node.this, exp.Host):
        pattern = exp.Literal.string(HOST_PATTERN)
        host = _call("regexp_extract", node.this.this, pattern, exp.Literal.number(1))
        node.replace(exp.Nullif(this=host, expression=exp.Literal.string("")))
    elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Star):
        node.replace(_call("unnest", node.this))
    elif isinstance(node, exp.Column) and node.is_star and node.db:
        node.replace(_call("unnest", exp.Dot.build(node.parts[:-1])))


def _keep_date(node: exp.Expr) -> None:
    """Casts back a date that DuckDB turns into a timestamp when it adds to it or truncates it."""
    if node.this.is_string:
        _cast(node.this, "DATE")
    node.replace(_call("cast_to_type", node.copy(), node.this))


def _wrap(node: exp.Expr, outer: exp.Expr) -> None:
    node.replace(outer)
    outer.set("this", node)


def _cast(node: exp.Expr, kind: str) -> None:
    _wrap(node, exp.Cast(to=exp.DataType.build(kind)))


def _call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(arguments))
