"""Places that cannot be listed. tests/buckets has those that need a server."""

import errno
from pathlib import Path

import pytest

from tests.support import Project, hit
from usage_platform.core import buckets
from usage_platform.core.errors import SourceError, UsageError
from usage_platform.sources import find_files


def test_s3_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(buckets, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"needs the `s3` extra.*pip install '\.\[s3\]'"):
        buckets.open_address("s3://bucket/inbox")


@pytest.mark.parametrize("address", ["az://bucket/inbox", "gs://", "gs:///inbox", "s3://*/inbox"])
def test_other_addresses_are_refused(address):
    with pytest.raises(UsageError, match="is no local path"):
        buckets.open_address(address)


def test_a_folder_that_may_not_be_read_is_not_taken_for_empty(tmp_path, monkeypatch):
    project, iterdir = Project(tmp_path), Path.iterdir
    project.deliver(hit("a"))

    def refusing(folder):
        # No permission bit would stop root.
        if folder.name in ("lost+found", "private"):
            raise PermissionError(errno.EACCES, "Permission denied", str(folder))
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", refusing)
    (tmp_path / "inbox" / "lost+found").mkdir()
    assert len(find_files(str(tmp_path / "inbox"))) == 1
    (tmp_path / "inbox" / "private").mkdir()
    with pytest.raises(SourceError, match="inbox/private may not be read"):
        project.run()
