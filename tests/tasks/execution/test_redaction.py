import errno
import traceback

import pytest

from clintopics import InputError, StageError
from clintopics.tasks.execution.redaction import redact_errors

NAME = "Zebedee"


def quoting():
    return int(NAME)


def explained():
    try:
        quoting()
    except ValueError:
        raise InputError("Record 3 is bad.") from None


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device", "/runs/notes")


@pytest.mark.parametrize(
    ("work", "kind", "message"),
    [
        (quoting, StageError, r"clean failed: ValueError at test_redaction.py:\d+"),
        (explained, InputError, "Record 3 is bad"),
        (full_disk, StageError, r"the disk is full \(/runs/notes\)"),
    ],
)
def test_an_error_leaves_a_stage_without_the_text_that_it_quoted(work, kind, message):
    with pytest.raises(kind, match=message) as raised:
        redact_errors("clean", work, None)
    assert raised.value.__context__ is None
    assert NAME not in "".join(traceback.format_exception(raised.value))


def fail(work, workspace):
    with pytest.raises(StageError) as raised:
        redact_errors("clean", work, workspace)
    return str(raised.value)


def test_the_whole_traceback_is_in_a_private_file_that_the_message_names(tmp_path):
    message = fail(quoting, tmp_path)
    (file,) = (tmp_path / "errors").iterdir()
    assert str(file) in message
    assert NAME not in message
    assert f"ValueError: invalid literal for int() with base 10: '{NAME}'" in file.read_text()
    assert "in quoting" in file.read_text()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize(
    "address", ["https://ann:hun@ter2@host/a", "postgresql://host/db?password=hun%40ter2&x=1"]
)
def test_the_file_holds_no_password(tmp_path, address):
    fail(lambda: int(address), tmp_path)
    (file,) = (tmp_path / "errors").iterdir()
    assert "host" in file.read_text()
    assert "ter2" not in file.read_text()


def test_only_the_newest_tracebacks_are_kept(tmp_path):
    (tmp_path / "errors").mkdir()
    for day in range(1, 26):
        (tmp_path / f"errors/202001{day:02}T000000Z-abcdef.txt").touch()
    (tmp_path / "errors/mine.txt").touch()
    fail(quoting, tmp_path)
    names = sorted(file.name for file in (tmp_path / "errors").iterdir())
    assert (len(names), names[0][:8], names[-1]) == (21, "20200107", "mine.txt")


def test_a_workspace_that_cannot_be_written_does_not_hide_the_error(tmp_path):
    (tmp_path / "file").touch()
    message = fail(quoting, tmp_path / "file")
    assert "ValueError" in message
    assert "traceback" not in message
