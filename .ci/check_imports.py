"""Runs import-linter on the package as it is installed, with assets/ and resources/ inside it."""

import sys
import tempfile
from contextlib import chdir
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output
from importlinter.cli import lint_imports

ROOT = Path(__file__).parents[1].resolve()


class NoModuleCycle(Contract):
    """Also finds a circle through a package's `__init__`, which `acyclic_siblings` leaves out."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(check.metadata["cycle"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "usage_platform")
        package.mkdir()
        for part in (*(ROOT / "usage_platform").iterdir(), ROOT / "assets", ROOT / "resources"):
            (package / part.name).symlink_to(part)
        sys.path.insert(0, folder)
        # import-linter puts the working directory first on the path.
        with chdir(folder):
            sys.exit(
                lint_imports(str(ROOT / ".importlinter"), no_cache=True, no_logo=True, is_debug_mode=True)
            )
