"""Tells `task.slack_channel` of failures. Loads Dagster only if there is something to send."""

import html
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from usage_platform.config import Config
from usage_platform.core.errors import RunError, UsagePlatformError

TOKEN_VARIABLE = "SLACK_BOT_TOKEN"
URL_VARIABLE = "SLACK_API_URL"
_BLOCK_CHARACTERS = 3000
_TIMEOUT_SECONDS = 10


def missing_token(config: Config) -> str | None:
    """What to tell a user who asked for alerts that cannot be sent."""
    if _is_wanted(config) and not _token():
        return f"{TOKEN_VARIABLE} is not set, so failures are not posted to {config.task.slack_channel}."
    return None


def send(config: Config, title: str, details: str) -> bool:
    """Whether Slack took the message. Trouble with Slack is logged and fails nothing."""
    if not _is_wanted(config) or not _token():
        return False
    from http.client import HTTPException

    from dagster_slack import SlackResource
    from slack_sdk.errors import SlackApiError

    client = SlackResource(token=_token()).get_client()
    client.base_url = os.environ.get(URL_VARIABLE, client.base_url).rstrip("/") + "/"
    client.timeout = _TIMEOUT_SECONDS
    heading = _as_text(f"usage-platform ({config.load.site_id or config.directory.name}): {title}")
    try:
        client.chat_postMessage(
            channel=str(config.task.slack_channel),
            text=heading,
            blocks=[
                {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
                for text in (heading, _as_text(details))
                if text
            ],
            mrkdwn=False,
            unfurl_links=False,
            unfurl_media=False,
        )
    except SlackApiError as error:
        trouble = str(error.response.get("error"))[:200]
    except (OSError, HTTPException) as error:
        trouble = str(error)
    else:
        return True
    logging.getLogger(__name__).warning(
        "Could not post to Slack channel %s: %s", config.task.slack_channel, trouble
    )
    return False


def of_unreadable(config: Config, problems: Mapping[str, str]) -> None:
    """Intake finds a file unreadable once, and then passes it over until it changes."""
    if problems:
        what = "a delivery" if len(problems) == 1 else f"{len(problems):,} deliveries"
        send(config, f"{what} could not be read", "\n".join(problems.values()))


@contextmanager
def on_failure(config: Config) -> Iterator[None]:
    """Reports what goes wrong outside a Dagster run. A run reports its own failure."""
    try:
        yield
    except (UsagePlatformError, OSError) as error:
        if not isinstance(error, RunError):
            send(config, "`run` failed", str(error))
        raise


def _is_wanted(config: Config) -> bool:
    return bool(config.task.slack_channel) and config.task.slack_on_failure


def _token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def _as_text(text: str) -> str:
    """Slack reads mentions and links out of `<...>`, and refuses a block that is too long."""
    escaped = html.escape(text.encode(errors="replace").decode(), quote=False)
    return escaped if len(escaped) <= _BLOCK_CHARACTERS else escaped[: _BLOCK_CHARACTERS - 1] + "…"
