"""The bits28 functions, written out as plain GoogleSQL so that DuckDB and BigQuery both run them."""

from sqlglot import exp, parse_one

from usage_platform.core.errors import UsageError
from usage_platform.core.names import unknown


def _active(oldest: int, days: int) -> str:
    return f"(@bits & {((1 << days) - 1) << (oldest - days + 1)}) != 0"


def _retention_group(age: int) -> str:
    """What is known today of the clients' weeks since the day `age` days ago."""
    fields = {
        "metric_date": f"DATE_SUB(CAST(@day AS DATE), INTERVAL {age} DAY)",
        "active_on_metric_date": _active(age, 1),
    }
    for week in range((age + 1) // 7):
        fields[f"active_in_week_{week}"] = _active(age - 7 * week, 7)
        fields["active_in_week_0_after_metric_date"] = _active(age - 1, 6)
    return f"STRUCT({', '.join(f'{sql} AS {name}' for name, sql in fields.items())}) AS day_{age}"


_RANGE = """IF(
  @start_offset > 0 OR @n_bits < 0 OR @n_bits > 1 - @start_offset,
  ERROR('a bits28 range must start at an offset of 0 or less, and end on or before day 0'),
  (@bits >> (1 - @start_offset - @n_bits)) & ((1 << @n_bits) - 1))"""
_DIGITS = ", ".join(f"CAST((@bits >> {age}) & 1 AS STRING)" for age in reversed(range(28)))

# Name -> parameters and body.
MACROS = {
    "active_in_range": (("bits", "start_offset", "n_bits"), f"{_RANGE} != 0"),
    "days_since_seen": (("bits",), "IF(@bits = 0, NULL, BIT_COUNT((@bits & -@bits) - 1))"),
    "from_string": (
        ("digits",),
        """IF(
          NOT REGEXP_CONTAINS(@digits, '^[01]{1,28}$'),
          ERROR('bits28.from_string takes 1 to 28 binary digits'),
          (SELECT SUM(CAST(SUBSTR(REVERSE(@digits), bits28_age + 1, 1) = '1' AS INT64) << bits28_age)
           FROM UNNEST(GENERATE_ARRAY(0, 27)) AS bits28_age))""",
    ),
    "range": (("bits", "start_offset", "n_bits"), _RANGE),
    "retention": (("bits", "day"), f"STRUCT({', '.join(map(_retention_group, (0, 6, 13, 20, 27)))})"),
    "to_dates": (
        ("bits", "day"),
        """ARRAY(
          SELECT DATE_SUB(CAST(@day AS DATE), INTERVAL bits28_age DAY)
          FROM UNNEST(GENERATE_ARRAY(0, 63)) AS bits28_age
          WHERE ((@bits >> bits28_age) & 1) = 1
          ORDER BY bits28_age DESC)""",
    ),
    "to_string": (("bits",), f"CONCAT({_DIGITS})"),
}


def expand_macros(tree: exp.Expr) -> None:
    """Replaces each call of `bits28.*` or `mozfun.bits28.*`, inner ones first."""
    for call in reversed(list(tree.find_all(exp.Anonymous))):
        whole: exp.Expr = call
        path = call.name.lower().split(".")
        if isinstance(call.parent, exp.Dot) and call.arg_key == "expression":
            whole = call.parent
            path = [*whole.this.sql("bigquery").replace("`", "").lower().split("."), *path]
        if path[:-1] in (["bits28"], ["mozfun", "bits28"]):
            whole.replace(exp.paren(macro_body(path[-1], call.expressions), copy=False))


def macro_body(name: str, arguments: list[exp.Expr]) -> exp.Expr:
    """What a call of `bits28.<name>` with these arguments stands for."""
    if name not in MACROS:
        raise UsageError(unknown("function", f"bits28.{name}", [f"bits28.{known}" for known in MACROS]))
    parameters, sql = MACROS[name]
    if len(arguments) != len(parameters):
        raise UsageError(f"wrong number of arguments. Write bits28.{name}({', '.join(parameters)}).")
    given = dict(zip(parameters, arguments, strict=True))
    body = parse_one(sql, read="bigquery")
    for parameter in list(body.find_all(exp.Parameter)):
        parameter.replace(exp.paren(given[parameter.name]))
    return body
