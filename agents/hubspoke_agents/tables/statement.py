"""Just enough of SQL's grammar to see which tables a query names. The databases themselves keep it read-only."""

import re
import unicodedata

from hubspoke_agents.schema import Refusal

_NAME = r'"(?:[^"]|"")*"|`[^`]*`|\[\w[\w ]*\]|\w+'
TOKEN = re.compile(rf"--[^\n]*|/\*.*?(?:\*/|$)|'(?:[^']|'')*'|{_NAME}|\S", re.DOTALL)
QUERIES = ("select", "with", "from", "values", "table", "pivot", "unpivot", "describe", "summarize", "(")
AFTER_TABLES = {"select", "where", "group", "having", "order", "limit", "window", "qualify", "union", "values"}
MAX_SQL_CHARS = 100_000
READ_ONLY = "The data is read-only: send one SELECT query at a time. list_tables shows the tables and columns."


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def check_query(sql: str) -> None:
    if len(sql) > MAX_SQL_CHARS:
        raise Refusal(f"The query has more than {MAX_SQL_CHARS:,} characters. Shorten it.")
    if (_tokens(sql) or [""])[0] not in QUERIES:
        raise Refusal(READ_ONLY)


def words(sql: str) -> set[str]:
    """Every name in it, and `*` if it selects all columns."""
    tokens = _tokens(sql)
    tokens += [] if "select" in tokens else ["*"]
    return {_bare(token) for before, token in zip(["", *tokens], tokens, strict=False) if (before, token) != ("(", "*")}


def table_names(sql: str) -> list[str]:
    """The names that stand where a table would, with any schema: `sales.orders`."""
    names, listing, expected = list[str](), [False], False  # for each open bracket, whether it is in a FROM clause
    tokens = _tokens(sql)
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            listing.append(expected)
        elif token == ")":
            listing = listing[:-1] or [False]
        elif token in AFTER_TABLES or token == "from":
            listing[-1] = token == "from"
        elif expected and before == ".":
            names[-1:] = [".".join([*names[-1:], _bare(token)])]
        elif expected:
            names.append(_bare(token))
        starts = token in ("from", "join") or (not before and token in QUERIES[4:-1])
        expected = starts or (listing[-1] and token in ",(") or (token == "." and names[-1:] == [_bare(before)])
    return names


def with_backticks(sql: str) -> str:
    """SQLite takes a misspelt "name" for a string, and sums it to 0. It never does so with a `name`."""

    def requote(found: re.Match[str]) -> str:
        token = found[0]
        named = len(token) > 1 and token[0] == '"'
        return "`" + token[1:-1].replace('""', '"').replace("`", "``") + "`" if named else token

    return TOKEN.sub(requote, sql)


def _tokens(sql: str) -> list[str]:
    return [folded(token) for token in TOKEN.findall(sql) if not token.startswith(("--", "/*"))]


def _bare(token: str) -> str:
    return token[1:-1].replace('""', '"') if token[:1] in ('"', "`", "[") else token
