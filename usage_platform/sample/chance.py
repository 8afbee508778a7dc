"""Seeded random columns."""

from collections.abc import Mapping

import numpy as np
import polars as pl

Random = np.random.Generator


def pick(random: Random, weights: Mapping[str, int], count: int) -> pl.Series:
    """`count` of the keys, each as often as its weight says."""
    return pl.Series(list(weights)).gather(places(random, pl.Series(list(weights.values())), count))


def pick_rows(random: Random, rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """`count` of the rows, each as often as its `weight` says."""
    return rows.drop("weight")[places(random, rows["weight"], count)]


def places(random: Random, weights: pl.Series, count: int) -> pl.Series:
    return pl.Series(random.choice(len(weights), count, p=weights.to_numpy() / weights.to_numpy().sum()))


def happens(random: Random, chance: float, count: int) -> pl.Series:
    return pl.Series(random.random(count) < chance)


def hex_ids(random: Random, count: int, digits: int) -> pl.Series:
    text = random.bytes(count * digits // 2).hex().encode()
    return pl.Series(np.frombuffer(text, f"S{digits}"), dtype=pl.Binary).cast(pl.String)


def uuids(random: Random, count: int) -> pl.Series:
    return hex_ids(random, count, 30).str.replace(r"(.{8})(.{4})(.{3})(.{3})", "${1}-${2}-4${3}-a${4}-")
