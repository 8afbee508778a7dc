"""The archive: each delivery with its original columns, as `archive/<folder>/<part>.parquet`.

A file is never changed: a rewritten part goes to a new folder, and the old one holds until that is committed.
"""

import json
import os
import re
import secrets
import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from usage_platform.core.errors import DamagedStoreError
from usage_platform.core.paths import AnyPath, is_local, list_files, make_folder, write_atomically
from usage_platform.sources.reading import UNDATED
from usage_platform.store import members
from usage_platform.store.manifest import Delivery, Manifest, Part
from usage_platform.store.seals import seal_of, size_of

if TYPE_CHECKING:
    from usage_platform.store.pieces import Piece

MANIFEST = "manifest.json"
# Beside a folder, an empty file with this ending says that no commit has listed the folder yet.
_DRAFT = ".draft"
_PART_FILE = re.compile(rf"([^/]+)/([0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|{UNDATED})\.parquet")


@dataclass
class Inventory:
    """How the archive's files differ from a manifest. Files are named relative to the archive."""

    # By delivery: the parts whose file is missing or has another size.
    lost: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # By delivery: files from before it was rewritten, packed or withdrawn.
    superseded: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # What writers left before their commit, and the marks that say so.
    drafts: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)


def owner_of(file: str, state: Manifest) -> str | None:
    """The id of the delivery that a file of the archive was written for. None if it is no part."""
    match = _PART_FILE.fullmatch(file)
    return state.folder_owners.get(match[1], match[1].partition("-")[0]) if match else None


def _safely_packed(state: Manifest, ids: set[str], damaged: Collection[str]) -> set[str]:
    """Those of these former deliveries whose rows went into a batch that has lost nothing since."""
    if not (former := ids - state.deliveries.keys()):
        return set()
    files = members.all_members(state)
    batches = state.merged_into | dict(files.filter(files["id"].is_in(list(former)))["id", "batch"].rows())
    unsafe = {*damaged, *(key for key, each in state.deliveries.items() if each.is_incomplete)}
    return {key for key in former & batches.keys() if batches[key] not in unsafe}


class Archive:
    """Keeps deliveries' rows, and a manifest that describes them."""

    def __init__(self, root: AnyPath) -> None:
        self.folder = root / "archive"
        # Where `verify --repair` leaves the files that cannot be read, for the user to salvage.
        self.damaged_folder = root / "damaged"

    def part_file(self, delivery: Delivery, part: str) -> AnyPath:
        return self.folder / delivery.parts[part].folder / f"{part}.parquet"

    def pieces(
        self, delivery_id: str, delivery: Delivery, part: str, rows: int | None = None
    ) -> list["Piece"]:
        """A part's first `rows`; by default those that count."""
        # It loads the parsers.
        from usage_platform.store.pieces import cut

        rows = delivery.rows.get(part, 0) if rows is None else rows
        return cut(delivery_id, delivery, str(self.part_file(delivery, part)), rows)

    def deposit(self, delivery_id: str, files: Path, rows: dict[str, int]) -> dict[str, Part]:
        """Moves the parts that `rows` names from a local folder into a new one of the archive."""
        if not rows:
            return {}
        name = f"{delivery_id}-{secrets.token_hex(4)}"
        make_folder(self.folder)
        (self.folder / f"{name}{_DRAFT}").write_bytes(b"")
        make_folder(self.folder / name)
        parts = {}
        for part, count in rows.items():
            file, target = files / f"{part}.parquet", self.folder / name / f"{part}.parquet"
            parts[part] = Part(folder=name, rows=count, seal=seal_of([file]))
            if isinstance(target, Path):
                # The source file may be deleted once the state lists the delivery.
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
                shutil.move(file, target)
            else:
                target.fs.put_file(str(file), target.path)
        return parts

    def read_manifest(self) -> Manifest | None:
        """The archive's own description. None if it has none that can be read."""
        try:
            return Manifest.model_validate_json((self.folder / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_manifest(self, state: Manifest) -> None:
        make_folder(self.folder)
        copy = state.model_copy(update={"days": {day: state.days[day] for day in state.expired_days}})
        write_atomically(
            self.folder / MANIFEST, copy.model_dump_json(include=set(Manifest.model_fields)).encode()
        )

    def is_described(self, state: Manifest) -> bool:
        """Whether the manifest is the state's. Raises if it knows more than the state does."""
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            secret, revision = manifest["secret"], int(manifest["revision"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return False
        if secret != state.secret:
            raise DamagedStoreError(f"The store's state is lost, or is not that of {self.folder}.")
        if revision > state.revision:
            raise DamagedStoreError(f"The store's state is an older copy: {self.folder} has changed since.")
        return revision == state.revision

    def take_inventory(self, state: Manifest) -> Inventory:
        """Holds one listing of the files against the state. Opens none of them."""
        sizes, found = list_files(self.folder), Inventory()
        for key, delivery in state.deliveries.items():
            for name, part in delivery.parts.items():
                size = sizes.pop(f"{part.folder}/{name}.parquet", None)
                if size is None or (part.seal and size != size_of(part.seal)):
                    found.lost[key].append(name)
        owners = {file: owner_of(file, state) for file in sorted(sizes)}
        awaited = {file for delivery in state.deliveries.values() for file in delivery.lost_files}
        packed = _safely_packed(state, set(filter(None, owners.values())), found.lost)
        for file, owner in owners.items():
            if file.endswith(_DRAFT) or f"{file.partition('/')[0]}{_DRAFT}" in sizes:
                found.drafts.append(file)
            elif file in awaited:
                found.unknown.append(file)
            elif owner and (owner in state.deliveries or owner in state.withdrawn or owner in packed):
                found.superseded[owner].append(file)
            elif not file.startswith(MANIFEST) and not file.rpartition("/")[2].startswith("."):
                found.unknown.append(file)
        return found

    def sweep(self, state: Manifest) -> None:
        """Deletes drafts, and the superseded files of whole deliveries. `state` is the committed one."""
        found = self.take_inventory(state)
        needless = [
            file for key, files in found.superseded.items() if key not in found.lost for file in files
        ]
        # A mark goes after its folder.
        self.delete([*needless, *sorted(found.drafts, key=lambda file: file.endswith(_DRAFT))])

    def delete(self, files: list[str]) -> None:
        for file in files:
            (self.folder / file).unlink(missing_ok=True)
        if is_local(self.folder):
            for folder in {file.partition("/")[0].removesuffix(_DRAFT) for file in files}:
                with suppress(OSError):
                    (self.folder / folder).rmdir()
