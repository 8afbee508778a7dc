import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import Project, at, hit
from usage_platform.analysis import active_users, retention, write_report
from usage_platform.analysis.history import read_history
from usage_platform.core.errors import ConfigError, StoreError, UsageError


def mark_stale(project, day):
    state = project.store.state.read()
    state.mark_stale(at(day).date())
    project.store.state.write(state)


def test_stale_days_are_left_out_and_named(young, command):
    mark_stale(young, 3)
    with pytest.warns(UserWarning, match="Stale or not built: 2026-03-04"):
        assert retention(config=young.config, unit="day").select("period", "retained").rows() == [(1, 1)]
    assert "Warning: Stale or not built" in command(young, "active-users").stderr
    assert "Stale or not built" in write_report(young.config, young.folder / "report.html").read_text()

    mark_stale(young, 1)
    with pytest.raises(StoreError, match="Every day is stale"):
        active_users(config=young.config)


def test_a_rebuild_during_the_reading_is_noticed(young):
    with pytest.raises(StoreError, match="Try again"), read_history(young.config):
        young.run(hit("c", 2))


def test_the_day_of_a_cut_off_file_is_left_out_and_named(young):
    Path(young.store.tables.files("clients_daily")[at(2).date()][0]).write_bytes(b"PAR1 cut off")
    with pytest.warns(UserWarning, match="Stale or not built: 2 days, 2026-03-03"):
        assert active_users(config=young.config).height == 1


def test_a_damaged_file_of_the_right_size_is_an_error_and_no_traceback(young):
    file = Path(young.store.tables.files("clients_daily")[at(2).date()][0])
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(StoreError, match="cannot read a table"):
        active_users(by="os", config=young.config)


def test_an_empty_project_says_to_run(tmp_path):
    with pytest.raises(StoreError, match="usage-platform run"):
        retention(config=Project(tmp_path).config.file)


@pytest.mark.parametrize("options", [{"usage": "bought"}, {"by": "plan"}])
def test_days_built_before_a_column_was_set_do_not_count_as_without_it(young, options):
    young.configure(clients={"dimensions": ["properties.plan"], "usage": {"bought": "revenue > 0"}})
    for later in ([], [hit("a", 4, revenue=1, properties__plan="pro")]):
        young.run(*later)
        with pytest.raises(UsageError, match="redo 2026-03-02"):
            active_users(config=young.config, **options)


def test_an_unknown_field_of_hits_lists_all_the_others(young):
    with pytest.raises(UsageError, match=r"properties\.nope.*page\.url\.raw"):
        retention(config=young.config, event="properties.nope = 'a'")


def test_periods_before_the_tables_are_not_called_unfinished(young, command):
    (file := young.folder / "enrolled.csv").write_text("client_id,date\na,2026-02-28\n")
    result = command(young, "retention", "--enrolment", file, "--unit", "day", "--periods", 5)
    assert "or before the tables begin, for any cohort: day 1, day 5." in result.stderr


@pytest.mark.parametrize(
    ("row", "message"),
    [("a,9999-12-31", "placeholder for its date"), ("é,2026-03-02", r"Save the file as UTF-8\.$")],
)
def test_a_faulty_enrolment_is_told_a_mend_that_works(young, row, message):
    (file := young.folder / "enrolled.csv").write_text(f"client_id,date\n{row}\n", encoding="cp1252")
    with pytest.raises(UsageError, match=message):
        retention(config=young.config, enrolment=file)


def test_a_broken_condition_in_the_settings_is_named(young):
    young.config.file.write_text("extract: {custom_where: AND country ==== }")
    with pytest.raises(ConfigError, match=r"line 1.*custom_where"):
        active_users(config=young.config.file)


def test_revenue_loads_no_library_that_it_does_not_need(tmp_path):
    young = Project(tmp_path, extract={"custom_where": "AND country IS NULL"})
    young.run(hit("a", 1, revenue=1), hit("a", 2))
    code = f"""
import sys
from usage_platform.analysis import revenue
revenue(unit="day", config={str(young.config.file)!r})
print(sorted({{"sqlglot", "numpy", "fsspec", "pandera", "dagster"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
