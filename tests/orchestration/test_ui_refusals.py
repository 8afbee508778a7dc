import socket

import pytest

from tests.support import hit
from usage_platform.core.errors import ConfigError, UsageError
from usage_platform.orchestration.ui import serve


def test_a_taken_port_is_refused_before_anything_starts(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"port {port}: address already in use. .* --port"):
            serve(project.config, port, print, print)


def test_settings_that_do_not_fit_the_store_are_refused(project):
    project.run(hit("a"))
    project.configure(timezone="Asia/Tokyo")
    with pytest.raises(ConfigError, match="reset"):
        serve(project.config, 0, print, print)
