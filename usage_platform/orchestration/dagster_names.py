"""What the product's Dagster objects are called."""

from dataclasses import dataclass

# The assets that are no tables: the archive and the report.
INTAKE, REPORT = "intake", "report"
# On the runs of the job and of the commands. Another code location may have a job of the same name.
JOB_TAG = "usage_platform/job"
# On a run of the sensor: the fingerprints of its work and settings, and the run that it retries.
WORK_TAG = "usage_platform/work"
SETTINGS_TAG = "usage_platform/settings"
RETRY_TAG = "usage_platform/retry_of"
# On a run that writes to the store: when its process was last alive.
HEARTBEAT_TAG = "usage_platform/heartbeat"
# On a failed run: Slack knows of it.
ALERT_TAG = "usage_platform/alerted"
# In the environment of the code location that `ui` watches over.
RELOADED_VARIABLE = "USAGE_PLATFORM_UI_RELOADS"


@dataclass(frozen=True)
class Names:
    """A prefix keeps them apart from everything else in a shared deployment."""

    prefix: str | None

    def key(self, table: str) -> list[str]:
        return [self.prefix, table] if self.prefix else [table]

    def of(self, name: str) -> str:
        """The name of an op, job, sensor, group or resource."""
        return f"{self.prefix}_{name}" if self.prefix else name

    @property
    def io_manager(self) -> str:
        return self.of("tables_io_manager")

    @property
    def job(self) -> str:
        return self.of("update")

    @property
    def report_job(self) -> str:
        return self.of("update_report")

    @property
    def intake_op(self) -> str:
        return self.of("take_in")

    @property
    def store(self) -> str:
        return self.of("store_writer")
