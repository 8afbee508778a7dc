"""Fills the HTML templates of a lone chart and of the report, and writes their files."""

from pathlib import Path

import jinja2

from usage_platform.analysis.charts.labels import printable
from usage_platform.core.errors import UsageError


def render(template: str, **values: object) -> str:
    """Every text is escaped, unless the template marks it as safe."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("usage_platform.analysis", "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def write_file(file: Path, content: bytes) -> Path:
    try:
        file.write_bytes(content)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}. Choose another file.") from None
    return file
