"""`forget` and `person` take one person, on devices that others use too."""

import json
import random
from urllib.parse import quote

import polars as pl
import pytest

from tests.core.checks import ledger_of, rows
from tests.core.test_damage import EFFORT
from tests.core.test_forget import traces
from tests.support import hit

pytestmark = pytest.mark.slow
ANN, MAIL = "user-0017", "ann+news@corp.test"
DEVICE, COOKIE = "0b9c6f1e-52aa-4c1d-9e07-3f6a8d2c41b7", "190233871.1767225600"
BY_LOGIN = {"load": {"stitching": [{"key": "user_id"}]}}


def segment(project, *calls):
    project.configure(source={"format": "segment"}, **BY_LOGIN)
    project.run(
        *(
            {"messageId": f"m{n}", "timestamp": f"2026-03-02T1{n}:00:00Z", **call}
            for n, call in enumerate(calls)
        )
    )


def test_one_of_many_logins_on_a_client_goes_alone_and_the_client_stays_open(project, cli):
    project.configure(**BY_LOGIN)
    project.run(*(hit("server", time=f"12:{n}", ids__user_id=f"user-{n:04}") for n in range(50)))
    refusal = cli("forget", "--client", "server", "--yes")
    assert (refusal.code, "--id user_id=" in refusal.err, ledger_of(project).erased) == (2, True, 0)
    result = cli("forget", "--id", f"user_id={ANN}", "--yes")
    assert "erases 1 hit," in result.err
    assert "client_id server" in result.err.partition("Shared with others")[2]
    project.run(
        hit("server", 2, ids__user_id="newcomer"), hit("server", 2, ids__user_id=ANN), hit("server", 3)
    )
    assert (ledger_of(project).hits, traces(project, ANN)) == (51, [])


def test_everyone_takes_the_client_and_follows_no_login(project, cli):
    project.run(*(hit(client, ids__user_id=user) for client, user in ("ka", "kb", "pa", "qb")))
    assert cli("forget", "--client", "k", "--everyone", "--yes").code == 0
    assert rows(project, "hits", "client_id") == ["p", "q"]


def test_anonymous_hits_go_with_a_session_that_has_the_persons_login_and_no_other(project, cli):
    times = {
        "08:00": None,
        "08:10": ANN,
        "08:20": None,
        "10:00": None,
        "12:00": ANN,
        "12:05": None,
        "12:10": "bob",
    }
    hits = [hit("kiosk", time=time, ids__user_id=user, mark=time) for time, user in times.items()]
    project.run(*hits)
    cli("forget", "--id", f"user_id={ANN}", "--yes")
    project.run(*reversed(hits))
    assert rows(project, "hits", "properties.mark") == ["10:00", "12:05", "12:10"]


def test_a_groups_email_takes_no_colleague_along(project, cli):
    group = {"type": "group", "groupId": "corp", "traits": {"email": MAIL}}
    people = [{"anonymousId": "device-1", "userId": ANN}, {"anonymousId": "device-2", "userId": "bob"}]
    own = [
        {"type": "identify", "traits": {"email": mail}} | who
        for who, mail in zip(people, (MAIL, "b@x"), strict=True)
    ]
    segment(project, *own, *(group | who for who in people))
    cli("forget", "--id", f"email={MAIL}", "--yes")
    assert (rows(project, "hits", "ids.user_id"), traces(project, MAIL, ANN)) == (["bob", "bob"], [])


def test_an_alias_makes_two_logins_one_person(project, cli):
    track = {"type": "track", "event": "X"}
    segment(
        project,
        track | {"anonymousId": "d1", "userId": "old"},
        {"type": "alias", "anonymousId": "d2", "previousId": "old", "userId": "new"},
        track | {"anonymousId": "d3", "userId": "bob"},
    )
    cli("forget", "--id", "user_id=new", "--yes")
    assert rows(project, "hits", "client_id") == ["d3"]


def test_an_id_that_several_people_have_is_refused_until_one_of_them_is_named(project, cli):
    project.run(hit("a", ids__user_id=ANN, ids__email=MAIL), hit("b", ids__user_id="bob", ids__email=MAIL))
    refusal = cli("forget", "--id", f"email={MAIL}", "--yes")
    assert (refusal.code, "--id user_id=" in refusal.err) == (2, True)
    cli("forget", "--id", f"email={MAIL}", "--id", f"user_id={ANN}", "--yes")
    assert (rows(project, "hits", "client_id"), traces(project, MAIL)) == (["b"], [])


def test_a_team_that_stitches_leads_to_no_colleague(project, cli):
    project.configure(load={"stitching": [{"key": "team"}, {"key": "email"}]})
    project.run(
        hit("a", ids__email=MAIL, ids__team="7"),
        hit("b", ids__email="b@x", ids__team="7"),
        hit("c", ids__team="7"),
    )
    cli("forget", "--client", "a", "--yes")
    assert rows(project, "hits", "client_id") == ["b", "c"]


def test_whoever_logs_in_on_a_forgotten_client_later_is_kept(project, cli):
    project.run(hit("laptop-0017", ids__user_id=ANN))
    cli("forget", "--id", f"user_id={ANN}", "--yes")
    project.run(
        hit("laptop-0017", 2), *(hit("laptop-0017", 2, time, ids__user_id="bob") for time in ("9:00", "9:05"))
    )
    assert (rows(project, "sessions", "hits"), traces(project, "laptop-0017")) == ([2], [])


def test_longer_ids_and_plain_words_of_others_are_left_as_they_are(project, cli):
    others = [
        hit("b", ids__email=f"jo.{MAIL}"),
        hit("c", ids__user_id=f"{ANN}1"),
        hit("d", page__url__raw="/admin"),
    ]
    project.run(hit("admin", ids__user_id=ANN, ids__email=MAIL), *others)
    before = project.table("hits").filter(pl.col("client_id") != "admin").sort("client_id")
    assert "too like other text: admin" in cli("forget", "--client", "admin", "--yes").err
    assert project.table("hits").sort("client_id").equals(before)


def test_a_broken_line_goes_if_it_holds_the_id_anywhere(project, cli):
    with project.deliver(hit("a", ids__email=MAIL), hit("b")).open("a") as file:
        file.write(f'{{"url": "https://shop.test/?to={quote(MAIL)}&x\n{{"url": "https://shop.test/other\n')
    project.run()
    cli("forget", "--id", f"email={MAIL}", "--yes")
    assert (traces(project, quote(MAIL)), ledger_of(project).rejected) == ([], 1)


def test_a_cut_off_log_line_goes_with_the_visitor_of_its_address(project, cli):
    project.configure(source={"format": "access_log"})
    rest = '- - [02/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "Firefox"\n'
    (project.folder / "inbox" / "log").write_text(f"192.0.2.7 {rest}192.0.2.77 {rest}192.0.2.7 - - [02/M")
    project.run()
    (client,) = project.table("hits").filter(pl.col("ip_address.raw") == "192.0.2.7")["client_id"]
    cli("forget", "--client", client, "--yes")
    assert (traces(project, "192.0.2.7 "), rows(project, "hits", "ip_address.raw")) == ([], ["192.0.2.77"])


@pytest.mark.parametrize("kind", ["ndjson", "parquet", "csv"])
def test_an_id_is_blanked_as_a_key_a_number_and_in_a_list(project, cli, kind):
    number, file = 7700112233, project.folder / "inbox" / f"hits.{kind}"
    bobs = {"votes": {ANN: 1, "bob": 2}, "friend": number, "seen": [ANN, "cy"], "revenue": 9}
    frame = pl.DataFrame([hit("b", **bobs), hit("c"), hit(str(number), ids__user_id=ANN)])
    if kind == "csv":
        frame = frame.unnest("votes").with_columns(pl.col("seen").list.join(" "))
    getattr(frame, f"write_{kind}")(file)
    project.run()
    assert "blanked in 1 hit" in cli("forget", "--id", f"user_id={ANN}", "--yes").err
    for _ in range(2):
        assert traces(project, ANN, "user_0017", str(number)) == []
        assert rows(project, "hits", "client_id", "revenue") == [("b", 9), ("c", None)]
        assert "cy" in project.table("hits").sort("client_id")["properties.seen"][0]
        # The second time, the store has only the ids' hashes to go by.
        cli("withdraw", file, "--yes")
        cli("run", file)


@pytest.mark.parametrize(
    "text",
    [
        f"https://shop.test/login?next={quote(f'/u/{ANN}?mail={quote(MAIL)}', safe='')}",
        f"Thanks to {ANN}.\n{MAIL.upper()}",
        f"a|{ANN}~b",
        f"cart_{DEVICE} /avatars/{DEVICE.upper()}.png",
        f"_ga=GA1.2.{COOKIE}",
        "for zoë-0017",
        DEVICE,
    ],
)
def test_what_forget_blanks_does_not_come_back_when_the_file_is_read_again(project, cli, text):
    own = [hit(client, ids__user_id=ANN, ids__email=MAIL) for client in (DEVICE, COOKIE, "zoë-0017")]
    file = project.deliver(*own, hit("b", note=text), hit("c", note="thanks"))
    project.run()
    cli("forget", "--id", f"user_id={ANN}", "--yes")
    blanked = rows(project, "hits", "properties.note")
    assert text not in blanked
    cli("withdraw", file, "--yes")
    cli("run", file)
    assert rows(project, "hits", "properties.note") == blanked


@pytest.mark.parametrize("words", [("--client", "client_id"), ("--id", "user_id=ids.user_id")])
def test_an_id_that_is_spelled_like_a_column_leaves_that_column(project, cli, words):
    pl.DataFrame([hit("b", ids__user_id="bob")]).write_csv(project.folder / "inbox" / "hits.csv")
    project.run()
    assert cli("forget", *words, "--yes").code == 0
    assert rows(project, "hits", "client_id", "ids.user_id") == [("b", "bob")]


def test_an_email_address_is_one_person_in_any_case(project, cli):
    project.run(hit("a", ids__email=MAIL), hit("a"), hit("c", ids__email=MAIL.title()), hit("b"))
    assert "3 hits" in cli("person", "--id", f"email={MAIL.upper()}").out
    cli("forget", "--id", f"email={MAIL.upper()}", "--yes")
    project.run(hit("d", ids__email=MAIL.capitalize()))
    assert rows(project, "hits", "client_id") == ["b"]


def test_another_login_at_the_instant_of_an_anonymous_hit_stays(project, cli):
    renewal = hit("kiosk", ids__user_id="bob", is_passive=True)
    project.run(hit("kiosk"), hit("kiosk", time="12:01", ids__user_id=ANN), renewal)
    assert "erases 2 hits" in cli("forget", "--id", f"user_id={ANN}", "--yes").err
    assert rows(project, "hits", "ids.user_id") == ["bob"]


def test_a_persons_login_that_became_a_shared_client_is_replaced_there(project, cli):
    project.run(hit(ANN, ids__user_id=ANN), hit(ANN, time="15:00"), hit(ANN, 2, ids__user_id="bob"))
    cli("forget", "--id", f"user_id={ANN}", "--yes")
    assert (len(rows(project, "hits", "client_id")), traces(project, ANN)) == (2, [])


def test_a_rejected_row_that_names_someone_else_is_neither_exported_nor_erased(project, cli):
    lines = [
        f'{{"ids.user_id": "bob", "tstamp": "never", "friend": "{ANN}"}}',
        '{"client_id": "b", "quantity": 42, "tstamp": "2026-',
        '{"client_id": 42, "quantity": 1, "tstamp": "2026-',
    ]
    with project.deliver(hit("42", ids__user_id=ANN)).open("a") as file:
        file.write("\n".join(lines) + "\n")
    project.run()
    cli("person", "--client", "42", "--output", "answer.json")
    answer = json.loads((project.folder / "answer.json").read_text())
    assert [row["row_number"] for row in answer["delivered"]] == [1, 4]
    (project.folder / "answer.json").unlink()
    cli("forget", "--client", "42", "--yes")
    assert (rows(project, "rejected", "row_number"), traces(project, ANN)) == ([2, 3], [])


def test_derived_rows_are_exported_without_what_others_left_in_them(project, cli):
    project.configure(load={"stitching": [{"key": "team"}]}, clients={"dimensions": ["properties.employer"]})
    project.run(
        hit("phone-of-bob", ids__email="b@x", ids__team="7"),
        hit("kiosk", ids__email="b@x", employer="firm-of-bob"),
        hit("kiosk", 2, ids__email=MAIL),
        hit("a", 2, ids__email=MAIL, ids__team="7"),
    )
    cli("person", "--id", f"email={MAIL}", "--output", "answer.json")
    text = (project.folder / "answer.json").read_text()
    assert (len(json.loads(text)["tables"]["sessions"]), "of-bob" in text) == (2, False)


def test_an_alias_is_no_key_to_name_a_person_by(project, cli):
    segment(project, {"type": "alias", "anonymousId": "d", "previousId": "old", "userId": "new"})
    refusal = cli("forget", "--id", "previous_id=old", "--yes")
    assert (refusal.code, "user_id" in refusal.err) == (2, True)


def draw_world(rng):
    """Hits, each with a mark and its true owner. Sessions lie hours apart."""
    users, hits = [f"user-{number:04}" for number in range(4)], []
    devices = [
        (f"{kind}-of-{number}", [user]) for number, user in enumerate(users) for kind in ("phone", "laptop")
    ]
    devices += [(f"kiosk-{number}", rng.sample(users, rng.randint(2, 3))) for number in range(2)]
    for device, owners in devices:
        visits = [[owner] for owner in owners] + [
            rng.sample(owners, rng.randint(0, min(2, len(owners)))) for _ in "ab"
        ]
        for hour, logins in enumerate(visits):
            owner = owners[0] if len(owners) == 1 else logins[0] if len(logins) == 1 else None
            steps, number = [*logins, None, None], rng.randint(1, 2)
            rng.shuffle(steps)
            for minute, user in enumerate(steps):
                fields = {
                    "ids__user_id": user,
                    "ids__email": user and rng.random() < 0.5 and f"{user}+x@mail.test",
                }
                if user and rng.random() < 0.4:
                    friend = rng.choice(users)
                    fields["page__url__raw"] = (
                        f"https://shop.test/u/{friend}?via=phone-of-{users.index(friend)}"
                    )
                fields = {name: value for name, value in fields.items() if value}
                hits.append(
                    (
                        user or owner,
                        hit(device, number, f"{hour * 2}:{minute}", mark=str(len(hits)), **fields),
                    )
                )
    return users, hits


@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_no_byte_of_the_person_is_left_and_every_hit_of_everyone_else(project, cli, seed):
    rng = random.Random(seed)
    project.configure(
        load={"stitching": rng.choice([[], [{"key": "user_id"}], [{"key": "email"}]]), "ids": ["user_id"]}
    )
    users, hits = draw_world(rng)
    rng.shuffle(hits)
    project.deliver(*(each for _, each in hits[::2]))
    project.run(*(each for _, each in hits[1::2]))
    user, number = (user := rng.choice(users)), users.index(user)
    theirs = sorted(each["mark"] for owner, each in hits if owner == user)
    ways = [["--id", f"user_id={user}"], ["--client", f"phone-of-{number}"]]
    ways += [
        ["--id", f"email={each['ids.email']}"]
        for owner, each in hits
        if owner == user and "ids.email" in each
    ][:1]
    who = rng.choice(ways)

    assert cli("person", *who, "--output", "answer.json").code == 0
    answer = json.loads((project.folder / "answer.json").read_text())
    (project.folder / "answer.json").unlink()
    assert sorted(json.loads(row["text"])["mark"] for row in answer["delivered"]) == theirs
    assert sorted(row["properties.mark"] for row in answer["tables"]["hits"]) == theirs
    assert {row["client_id"] for row in answer["tables"]["clients_daily"]} == {
        f"phone-of-{number}",
        f"laptop-of-{number}",
    }
    assert sum(row["hits"] for row in answer["tables"]["sessions"]) <= len(theirs)

    assert cli("forget", *who, "--yes").code == 0
    for _ in range(2):
        assert traces(project, user, f"phone-of-{number}", f"laptop-of-{number}") == []
        assert rows(project, "hits", "properties.mark") == sorted(
            each["mark"] for owner, each in hits if owner != user
        )
        project.run(*(each for _, each in hits))


def test_person_shows_clients_sessions_and_hits(project, cli):
    project.run(
        hit("phone", ids__user_id=ANN, event="signup"), hit("laptop", 2, ids__user_id=ANN), hit("other")
    )
    shown = cli("person", "--client", "phone").out
    assert all(words in shown for words in ("client_id laptop", "2 sessions", "2 hits", "signup"))
    assert "other" not in shown
