"""How a failure is worded in Dagster's logs, which `forget` cannot reach."""

import re
import traceback
from pathlib import Path
from types import TracebackType

import dagster as dg
import polars as pl

from usage_platform.core.errors import UsagePlatformError

_FROM_THE_FIRST_QUOTE = re.compile(r"""["'`\[{\n].*""", re.DOTALL)


class PlainFailures:
    """Shows a failure as a message, without the causes and quotes that may hold users' rows."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, UsagePlatformError | OSError):
            raise dg.Failure(str(error)) from None
        if isinstance(error, pl.exceptions.PolarsError | pl.exceptions.PanicException):
            message = f"polars raised {type(error).__name__}: {_FROM_THE_FIRST_QUOTE.sub('...', str(error))}"
            raise dg.Failure(message).with_traceback(trace) from None
        if isinstance(error, Exception) and not isinstance(error, dg.Failure | dg.DagsterError):
            place = traceback.extract_tb(trace)[-1]
            message = (
                f"{type(error).__name__} in {place.name} ({Path(place.filename).name}, line {place.lineno}). "
                "Its text may quote hits, and is left out. The run's log has the traceback."
            )
            raise dg.Failure(message).with_traceback(trace) from None
