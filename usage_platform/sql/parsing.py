"""BigQuery SQL as a syntax tree, with errors that users can act on."""

import logging
import re
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from usage_platform.core.errors import UsageError

# sqlglot logs a warning for each statement that it does not know. We refuse those with our own message.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def tokenize(sql: str) -> list[Token]:
    try:
        tokens = sqlglot.tokenize(sql, read="bigquery")
    except SqlglotError:
        raise UsageError("the SQL has a quote or a comment that is never closed.") from None
    for token in tokens:
        if token.token_type == TokenType.VAR and re.search("[\u2018\u2019\u201c\u201d]", token.text):
            raise UsageError(f"`{token.text}` has a typographic quote. Use a straight one (').")
    return tokens


def parse(sql: str) -> list[exp.Expr]:
    """The statements of the text."""
    tokenize(sql)
    try:
        statements = sqlglot.parse(sql, read="bigquery")
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = " ".join(f"{(place.get('start_context') or '')[-30:]}{place.get('highlight') or ''}".split())
        cause = re.split(r" but got| for <class", place.get("description") or "")[0]
        if "recursion" in cause:
            raise UsageError("the SQL is nested too deeply. Use fewer brackets.") from None
        if not cause or cause.startswith("Required keyword"):
            cause = "Something is missing"
        raise UsageError(f"cannot read the SQL near `{near or sql}`. {cause.rstrip('.')}.") from None
    except (SqlglotError, ValueError, TypeError, LookupError, AttributeError, AssertionError):
        # The builders of some functions trust the number and kind of their arguments.
        raise UsageError("cannot read the SQL. Check the arguments of its functions.") from None
    return [each for each in statements if each is not None and not isinstance(each, exp.Semicolon)]


def parse_condition(sql: str) -> exp.Expr:
    statements = parse(sql)
    if not statements:
        raise UsageError("the condition is empty. Write one such as `event = 'purchase'`.")
    if len(statements) > 1:
        raise UsageError("a condition has no `;` in it. Join its parts with AND or OR.")
    return statements[0]


@lru_cache
def as_appended(sql: str) -> str | None:
    """The condition that the text makes when it follows `WHERE TRUE`. None if it is all comments."""
    tokens = tokenize(sql)
    if not tokens:
        return None
    first = tokens[0]
    if first.token_type in (TokenType.AND, TokenType.WHERE):
        return sql[first.end + 1 :]
    if first.token_type == TokenType.OR:
        raise UsageError("after a leading OR every hit would be selected. Start with AND.")
    return sql
