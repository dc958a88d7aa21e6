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
        (quoting, StageError, r"clean failed: ValueError at test_guard.py:\d+"),
        (explained, InputError, "Record 3 is bad"),
        (full_disk, StageError, r"the disk is full \(/runs/notes\)"),
    ],
)
def test_an_error_leaves_a_stage_without_the_text_that_it_quoted(work, kind, message):
    with pytest.raises(kind, match=message) as raised:
        redact_errors("clean", work, None)
    assert raised.value.__context__ is None
    assert NAME not in "".join(traceback.format_exception(raised.value))
