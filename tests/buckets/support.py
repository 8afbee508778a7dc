import json
import subprocess
import sys


def lines(*hits):
    return "".join(
        json.dumps(each, default=lambda moment: moment.isoformat()) + "\n" for each in hits
    ).encode()


def command(folder, *words, code=0):
    """Runs a command as a user would, and returns all that it printed."""
    done = subprocess.run(
        [sys.executable, "-m", "usage_platform", *words], cwd=folder, capture_output=True, text=True
    )
    said = done.stdout + done.stderr
    assert done.returncode == code, said
    assert "Traceback" not in said, said
    return said
