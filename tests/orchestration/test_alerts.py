import pytest

from tests.orchestration.support import break_sessions
from tests.support import hit
from usage_platform import runner
from usage_platform.core.errors import InputError, RunError, UsageError
from usage_platform.orchestration import alerts


class Notes(runner.Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def test_a_message_goes_to_the_channel_as_plain_text(project, slack):
    assert alerts.send(project.config, "failed", "<!channel> *a* & <https://example.com|b>" + "x" * 5000)
    (message,) = slack.messages
    assert (message["path"], message["channel"]) == ("/api/chat.postMessage", "alerts")
    assert message["token"] == "Bearer test-token"
    assert message["text"] == "usage-platform (shop): failed"
    details = message["blocks"][1]["text"]
    assert details["type"] == "plain_text"
    assert details["text"].startswith("&lt;!channel&gt; *a* &amp; &lt;https://example.com|b&gt;x")
    assert len(details["text"]) == 3000


@pytest.mark.parametrize("task", [{}, {"slack_channel": "alerts", "slack_on_failure": False}])
def test_nothing_is_sent_unless_it_is_asked_for(project, slack, task):
    project.configure(task=task)
    with pytest.raises(UsageError):
        runner.run(project.config, [str(project.folder / "missing.csv")])
    assert slack.messages == []


def test_a_missing_token_is_mentioned_once(project):
    progress = Notes()
    runner.run(project.config, progress=progress)
    assert progress.notes == ["SLACK_BOT_TOKEN is not set, so failures are not posted to alerts."]


def test_a_refusal_by_slack_is_logged_and_hides_nothing(project, slack, caplog):
    slack.answer = {"ok": False, "error": "channel_not_found"}
    with pytest.raises(UsageError, match="does not exist"):
        runner.run(project.config, [str(project.folder / "missing.csv")])
    assert "Could not post to Slack channel alerts: channel_not_found" in caplog.text
    assert "test-token" not in caplog.text


def test_the_command_reports_unreadable_files_once(project, slack):
    file = project.folder / "inbox" / "broken.csv"
    file.write_text("colour,size\nred,large\n")
    for _ in range(2):
        runner.run(project.config)
    assert ["broken.csv" in message["all text"] for message in slack.messages] == [True]
    with pytest.raises(InputError):
        runner.run(project.config, [str(file)])
    assert "`run` failed" in slack.messages[1]["text"]


def test_the_command_reports_a_failed_run_once(project, slack, monkeypatch):
    break_sessions(monkeypatch)
    project.deliver(hit("a", 1, "12:00"), hit("a", 1, "12:01"))
    with pytest.raises(RunError, match="one hit only"):
        runner.run(project.config)
    assert ["one hit only" in message["all text"] for message in slack.messages] == [True]
