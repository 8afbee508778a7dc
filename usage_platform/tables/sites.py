"""Looks up a host or a `utm_source` in `sites.yaml`."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from publicsuffixlist import PublicSuffixList

# Not every public suffix: google.github.io is not Google's search.
_COUNTRY_ENDING = re.compile(r"[a-z]+|(?:co|com|net|org|ne|or)\.[a-z]{2}")


def kind_of(source: str) -> str | None:
    """The section of `sites.yaml` that holds the source, in lower case."""
    kinds = _kinds()
    if "." not in source:
        return kinds.get(source) or kinds.get(f"{source}.*")
    for entry, below in _entries(source):
        if kind := kinds.get(entry):
            allowed = _lists()[kind].get("subdomains")
            return (
                kind if not allowed or all(label in allowed or len(label) == 2 for label in below) else None
            )
    return None


def host_of_app(referrer: str) -> str:
    """The site that an Android package stands for. Any other host stays as it is."""
    return str(_lists()["android_apps"].get(referrer, referrer))


def domain(host: str) -> str:
    """The part of a host that one owner registers: example.co.uk, someone.github.io."""
    if "." not in host or host.replace(".", "").isdigit():
        return host
    return _public_suffixes().privatesuffix(host) or host


def _entries(host: str) -> Iterator[tuple[str, list[str]]]:
    """The entries that would match a host, longest first, each with the host's labels below it."""
    labels, ending = host.split(".")[-10:], domain(host).partition(".")[2]
    for start in range(len(labels) - 1):
        name, below = ".".join(labels[start:]), labels[:start]
        yield name, below
        if below and below != ["www"]:
            yield f"*.{name}", below
        if name != ending and _COUNTRY_ENDING.fullmatch(ending):
            yield f"{name.removesuffix(ending)}*", below


@cache
def _lists() -> dict[str, dict[str, Any]]:
    text = files(__package__).joinpath("sites.yaml").read_text("utf-8")
    return dict(yaml.safe_load(text))


@cache
def _kinds() -> dict[str, str]:
    return {entry: kind for kind, section in _lists().items() for entry in section.get("sites", ())}


@cache
def _public_suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_encoded_idn=False)
