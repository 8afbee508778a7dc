"""Works out which ids and clients are one person's, and which that person shares with others.

Stitching may join too much, which costs a count. Here that would erase someone, so no doubtful id
is followed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from usage_platform.core.errors import UsageError
from usage_platform.core.hit import with_fields
from usage_platform.deliveries.mentions import folded, is_telling

USER_ID, EMAIL = "user_id", "email"
# Keys whose values are people's. Any other may be a device's or a team's.
PERSONAL_KEYS = (USER_ID, EMAIL)

Id = tuple[str, str]
# A client, and the ids that stood together on one of its hits.
Link = Mapping[str, str | None]


@dataclass(frozen=True)
class Identity:
    clients: list[str]
    ids: list[Id]
    # The person has used these, and so have others.
    shared_clients: list[str]
    shared_ids: list[Id]


class IdentitySearch:
    """Searches outwards from the ids and clients that were named.

    `links` has `client_id`, `previous_id` and a column for each key of `limits`, which says on how many
    clients a value may be. A hit's login is its value of the first key that it has.
    """

    def __init__(self, links: pl.DataFrame, limits: Mapping[str, int]) -> None:
        self._keys, self._limits = list(limits), limits
        links = with_fields(links, [EMAIL])
        self._spellings = links.select(EMAIL, folded=folded(pl.col(EMAIL))).unique()
        links = links.with_columns(folded(pl.col(EMAIL)))
        pairs = links.select("previous_id", USER_ID).drop_nulls().unique()
        is_login = pl.col("previous_id").is_in(links[USER_ID].drop_nulls().implode())
        self._aliases: dict[str, set[str]] = defaultdict(set)
        for previous, user in pairs.filter(is_login).iter_rows():
            self._aliases[previous].add(user)
            self._aliases[user].add(previous)
        # Any other alias names a client.
        devices = pairs.filter(~is_login).rename({"previous_id": "client_id"})
        self._links = pl.concat([links.drop("previous_id"), devices], how="diagonal")
        self._own: dict[str, set[str]] = {key: set() for key in self._keys}
        self._shared: set[Id] = set()
        # The answer holds if `links` had every link with one of these values.
        self.looked_up: set[str] = set()

    def find(self, clients: Collection[str], ids: Iterable[Id]) -> Identity:
        for key, value in ids:
            self._add(key, [pl.select(folded(pl.lit(value))).item() if key == EMAIL else value])
        while self._widen(clients):
            pass
        logins = {client: self._logins(links) for client, links in self._clients(clients).items()}
        shared = {client for client, found in logins.items() if not all(map(self._is_own, found))}
        for client in shared.intersection(clients):
            if len(logins[client]) > 1:
                raise UsageError(
                    f"The client {client} has {len(logins[client])} logins, which may be as many people. "
                    f"Name one with --id {min(logins[client])[0]}=VALUE, or give --everyone for all its hits."
                )
        own_ids = self._as_spelled({(key, value) for key, values in self._own.items() for value in values})
        shared -= set(clients)
        own_clients = sorted({*logins, *clients} - shared)
        return Identity(own_clients, own_ids, sorted(shared), self._as_spelled(self._shared))

    def _as_spelled(self, ids: set[Id]) -> list[Id]:
        """The ids, and each email address in every case that a hit has it in."""
        spellings = self._spellings.filter(
            pl.col("folded").is_in([each for key, each in ids if key == EMAIL])
        )
        return sorted({*ids, *((EMAIL, each) for each in spellings[EMAIL])})

    def _widen(self, clients: Collection[str]) -> bool:
        """Decides on some more ids, and returns whether there were any. Higher keys come first."""
        carrying = self._carrying()
        on_clients = [
            link
            for links in self._clients(clients).values()
            if not any(self._conflicts(link, self._keys) for link in links)
            for link in links
        ]
        for key in self._keys:
            beside_login = {
                (key, str(link[key])) for link in carrying if link[key] and self._is_own(self._login(link))
            }
            if undecided := {each for each in beside_login - self._shared if not self._is_own(each)}:
                alone = {each for each in undecided if self._is_only_theirs(*each)}
                self._add(key, [value for _, value in alone])
                self._shared |= undecided - alone
                return True
            if not self._own[key] and self._find_login(key, carrying, on_clients):
                return True
        return False

    def _find_login(self, key: str, carrying: list[Link], on_clients: list[Link]) -> bool:
        """Takes a first value of a key: the one beside the person's ids, else the one on their clients."""
        if beside := self._values(key, carrying):
            if not self._are_one_person(key, beside):
                raise UsageError(
                    f"That id stands beside {len(beside)} values of {key}, which may be as many people. "
                    f"Name the person with --id {key}=VALUE instead."
                )
            return self._add(key, beside)
        found = self._values(key, on_clients)
        is_theirs = self._are_one_person(key, found) and all(
            self._is_only_theirs(key, each) for each in found
        )
        return is_theirs and self._add(key, found)

    def _is_only_theirs(self, key: str, value: str) -> bool:
        links = self._with(key, [value])
        higher = self._keys[: self._keys.index(key)]
        if len({link["client_id"] for link in links} - {None}) > self._limits[key]:
            return False
        if key not in PERSONAL_KEYS:
            # A device's id stands for whoever uses the device.
            links += self._with(
                "client_id", [link["client_id"] for link in links if self._login(link) == (key, value)]
            )
        deciding = {*higher, *PERSONAL_KEYS}.intersection(self._keys) - {key}
        return not any(self._conflicts(link, deciding) for link in links) and all(
            self._are_one_person(each, self._values(each, links) - self._own[each]) for each in higher
        )

    def _carrying(self) -> list[Link]:
        """The links that have one of the person's ids, and no other person's login."""
        links = [link for key, values in self._own.items() for link in self._with(key, values)]
        return [link for link in links if not self._conflicts(link, [self._login(link)[0]])]

    def _clients(self, named: Collection[str]) -> dict[str, list[Link]]:
        """All links of each client that the person has used."""
        # A server sends a user's id as the client.
        logins = (value for values in self._own.values() for value in values if is_telling(value))
        used = {*named, *(link["client_id"] for link in self._carrying()), *logins}
        found: dict[str, list[Link]] = defaultdict(list)
        for link in self._with("client_id", used):
            found[str(link["client_id"])].append(link)
        return found

    def _with(self, column: str, values: Collection[str | None]) -> list[Link]:
        self.looked_up.update(filter(None, values))
        wanted = pl.Series(list(values), dtype=pl.String).drop_nulls().implode()
        return [*self._links.filter(pl.col(column).is_in(wanted)).iter_rows(named=True)] if values else []

    def _login(self, link: Link) -> Id:
        """Empty for an anonymous hit."""
        ids = ((key, value) for key in self._keys if (value := link[key]))
        return next((each for each in ids if each not in self._shared), ("", ""))

    def _logins(self, links: Iterable[Link]) -> set[Id]:
        return set(map(self._login, links)) - {("", "")}

    def _values(self, key: str, links: Iterable[Link]) -> set[str]:
        """The values of a key that are these links' login."""
        return {value for each, value in self._logins(links) if each == key}

    def _is_own(self, id_: Id) -> bool:
        return id_[1] in self._own.get(id_[0], ())

    def _conflicts(self, link: Link, keys: Iterable[str]) -> bool:
        """Whether a link lacks the person's login, and has another value than theirs of one of the keys."""
        return not self._is_own(self._login(link)) and any(
            self._own[key] and value not in self._own[key] and (key, value) not in self._shared
            for key in keys
            if (value := link.get(key))
        )

    def _are_one_person(self, key: str, values: set[str]) -> bool:
        return len(values) <= 1 or (key == USER_ID and values <= self._with_aliases([min(values)]))

    def _add(self, key: str, values: Iterable[str]) -> bool:
        """Returns whether there were any."""
        added = self._with_aliases(list(values)) if key == USER_ID else set(values)
        self._own[key] |= added
        return bool(added)

    def _with_aliases(self, users: Sequence[str]) -> set[str]:
        found, queue = set(users), list(users)
        while queue:
            new = self._aliases.get(queue.pop(), set()) - found
            found |= new
            queue += new
        self.looked_up |= found
        return found
