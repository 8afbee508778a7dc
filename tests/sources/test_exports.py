"""Habits of particular programs that write delimited text, logs and folders."""

import bz2

import pytest

from usage_platform.core.errors import InputError
from usage_platform.sources import find_files


@pytest.mark.parametrize("separator", [";", "\t", "|"])
@pytest.mark.parametrize("title", ["My test\n", "Hits, January, all sites\n\n"])
def test_a_title_does_not_decide_the_separator(take, title, separator):
    taken = take(title + "client_id;tstamp\na;2026-01-01\n".replace(";", separator))
    assert taken.hits["client_id"].to_list() == ["a"]


def test_backslashes_that_escape_quotes_leave_nulls_and_paths_alone(take):
    rows = [r'a,2026-01-01,"say \"hi\""', r"b,2026-01-01,C:\temp", r"\N,2026-01-01,\N", "N,2026-01-01,N"]
    hits = take("\n".join(["client_id,tstamp,note", *rows, ""])).hits
    assert hits["client_id"].to_list() == ["a", "b", None, "N"]
    assert hits["properties.note"].to_list() == ['say "hi"', r"C:\temp", None, "N"]


def test_two_stray_quotes_do_not_hide_the_tab_separated_rows_between_them(take):
    start = 'client_id\ttstamp\tnote\na\t2026-01-01\t"hello\n'
    with pytest.raises(InputError, match="line 2 and one on line 4 join"):
        take(start + 'b\t2026-01-01\tx\nc\t2026-01-01\tsize 5"\n')
    assert take(start + '\tworld"\n').hits["properties.note"].to_list() == ["hello\n\tworld"]


@pytest.mark.parametrize("rounded", ["1.23457E+18", "1.234568e+18"])
@pytest.mark.parametrize("column", ["hit_id", "ids.org", "login"])
def test_any_rounded_id_is_refused(take, column, rounded):
    with pytest.raises(InputError, match=f"rounded the ids in column '{column}'"):
        take(f"client_id,tstamp,{column}\na,2026-01-01,{rounded}\n", columns={"ids.user_id": "login"})


def test_bzip2_of_any_level(take):
    assert take(bz2.compress(b"client_id,tstamp\na,2026-01-01\n", 1)).hits["client_id"].to_list() == ["a"]


def test_apaches_empty_user_is_no_login(take):
    line = '192.0.2.1 - "" [01/Jan/2026:10:00:00 +0100] "GET / HTTP/1.1" 401 5 "-" "Mozilla/5.0"\n'
    assert "ids.user_id" not in take(line, format="access_log").filled[0]


def test_linked_folders_are_read_and_a_loop_ends(tmp_path):
    for name in ("inbox", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.csv").touch()
    (tmp_path / "inbox/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "inbox/up").symlink_to(tmp_path)
    assert list(map(str, find_files(str(tmp_path / "inbox")))) == [str(tmp_path / "inbox/linked/a.csv")]
