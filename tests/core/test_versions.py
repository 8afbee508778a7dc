"""A file that grows, is corrected or rolls on counts as its newest version says."""

import gzip
import random

import pytest

from tests.core.checks import day, ledger_of, rows
from tests.support import Project, assert_same_tables, at
from usage_platform.deliveries import corrections, forgetting

HEADER = "client_id,tstamp,revenue\n"


def line(client, number=1, time="12:00", revenue=""):
    return f"{client},{at(number, time):%Y-%m-%d %H:%M:%S},{revenue}\n"


def save(project, *lines, header=HEADER):
    (project.folder / "inbox" / "hits.csv").write_text(header + "".join(lines))
    project.run()
    return project.store.state.read().files["inbox/hits.csv"].delivery


def withdraw(project, key):
    corrections.withdraw(project.store, [key], print)
    project.run()


def test_a_line_that_was_read_in_its_middle_is_replaced_by_the_whole_one(project):
    save(project, line("a", revenue=5), line("b", revenue=12).rstrip())
    whole = save(project, line("a", revenue=5), line("b", revenue=1299), line("c"))
    assert rows(project, "hits", "client_id", "revenue") == [("a", 5), ("b", 1299), ("c", None)]
    assert (ledger_of(project).replaced, ledger_of(project).trash) == (1, 0)
    withdraw(project, whole)
    assert rows(project, "hits", "revenue") == [5, 12]


def test_a_line_cut_within_its_time_leaves_no_rejected_row(project):
    save(project, line("a"), "b,2026-0")
    assert ledger_of(project).rejected == 1
    save(project, line("a"), line("b"))
    assert (rows(project, "hits", "client_id"), ledger_of(project).rejected) == (["a", "b"], 0)


def test_a_growing_file_is_archived_once_and_builds_only_its_new_days(project):
    lines = []
    for number in range(1, 5):
        lines += [line("a", number), line("b", number)]
        built = project.store.state.read().days
        save(project, *lines)
        assert {each: project.store.state.read().days[each].inputs for each in built} == {
            each: record.inputs for each, record in built.items()
        }
    assert (ledger_of(project).taken_in, ledger_of(project).hits) == (8, 8)


def test_equal_lines_count_twice_though_the_file_was_read_between_them(project):
    save(project, line("a"))
    save(project, line("a"), line("a"))
    assert (ledger_of(project).hits, ledger_of(project).trash) == (2, 0)


def test_a_gzip_file_that_gains_a_member_has_grown(project):
    file = project.folder / "inbox" / "hits.csv.gz"
    file.write_bytes(gzip.compress((HEADER + line("a") + line("b")).encode()))
    project.run()
    file.write_bytes(file.read_bytes() + gzip.compress("".join(map(line, "cdefg")).encode()))
    project.run()
    assert (rows(project, "hits", "client_id"), ledger_of(project).trash) == (list("abcdefg"), 0)


def test_a_grown_file_keeps_its_rows_until_its_last_version_is_withdrawn(project, cli):
    first = save(project, line("a"))
    second = save(project, line("a"), line("b"))
    withdraw(project, first)
    assert rows(project, "hits", "client_id") == ["a", "b"]
    withdraw(project, second)
    assert ledger_of(project).taken_in == 0
    save(project, line("c"))
    save(project, line("c"), line("d"))
    assert cli("withdraw", "inbox/hits.csv", "--yes").code == 0
    assert ledger_of(project).taken_in == 0


def test_a_corrected_file_gives_the_corrected_values_until_it_is_withdrawn(project):
    header = "hit_id," + HEADER
    save(project, "1," + line("a", revenue=1000), "2," + line("b", revenue=5), header=header)
    new = save(project, "1," + line("a", revenue=10), "2," + line("b", 2, revenue=50), header=header)
    assert rows(project, "hits", "submission_date", "revenue") == [(1, 10), (2, 50)]
    assert (ledger_of(project).taken_in, ledger_of(project).replaced) == (4, 2)
    withdraw(project, new)
    assert rows(project, "hits", "client_id", "revenue") == [("a", 1000), ("b", 5)]


def test_a_file_that_is_put_back_counts_as_it_did(project):
    for revenue in (1, 2, 1):
        save(project, line("a", revenue=revenue))
        assert rows(project, "hits", "revenue") == [revenue]


def test_row_numbers_that_each_export_starts_anew_make_no_correction(project):
    header = "hit_id," + HEADER
    save(project, "1," + line("a"), "2," + line("b"), header=header)
    save(project, "1," + line("c", 2), "2," + line("d", 2), header=header)
    assert rows(project, "hits", "client_id") == list("abcd")


def test_a_rolling_export_keeps_the_days_that_it_has_left_behind(project, cli):
    for start in range(1, 4):
        save(project, *(line("a", number, revenue=start) for number in range(start, start + 4)))
    assert rows(project, "hits", "submission_date", "revenue") == [
        (1, 1),
        (2, 2),
        *((n, 3) for n in range(3, 7)),
    ]
    assert "source.rewritten" not in cli("status").out


def test_rows_that_a_correction_lacks_are_reported_until_the_setting_decides(project, cli):
    times = ("08:00", "09:00", "10:00", "11:00", "12:00")
    lines = [line(client, time=time) for client, time in zip("abcde", times, strict=True)]
    save(project, *lines)
    save(project, lines[1], *lines[3:])
    for setting, clients in ((None, "abcde"), ("drop", "abde"), ("keep", "abcde")):
        project.configure(source={"rewritten": setting})
        assert ("lacks 1 of its earlier rows" in cli("run").err) == (setting is None)
        assert ("source.rewritten" in cli("status").out) == (setting is None)
        assert rows(project, "hits", "client_id") == list(clients)
        assert ledger_of(project).taken_in == 8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_any_history_of_one_file_ends_in_the_tables_of_its_last_version(tmp_path, seed):
    rng, project, clean = random.Random(seed), Project(tmp_path / "changed"), Project(tmp_path / "clean")
    lines, size = [], 0

    def grow():
        lines.extend(line(rng.choice("abcz"), 1 + len(lines) // 6, f"12:{len(lines)}", 100) for _ in range(4))

    grow()
    for _ in range(5):
        if size and rng.random() < 0.4:
            place = rng.randrange(len(lines) - 4)
            lines[place] = lines[place].rpartition(",")[0] + f",{rng.randrange(100, 999)}\n"
        else:
            grow()
        size = len("".join(lines)) - rng.choice([0, 2, 9])
        save(project, "".join(lines)[:size])
        if size == len("".join(lines)) - 9:
            # A line that has lost its time is known only as the start of a longer file.
            save(project, *lines)
    save(project, *lines)
    save(clean, *lines)
    for each in (project, clean):
        forgetting.forget(each.store, forgetting.find_person(each.store, ["z"], []), print)
        each.run()
    assert_same_tables(project, clean)
    project.configure(source={"site_id": "shop"}, timezone="Pacific/Kiritimati")
    clean.configure(source={"site_id": "shop"}, timezone="Pacific/Kiritimati")
    for each in (project, clean):
        corrections.reset(each.store, print)
        each.run()
    assert_same_tables(project, clean)
    assert (min(project.plan().days), ledger_of(project).trash) == (day(2), 0)
