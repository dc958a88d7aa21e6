import json

import pytest

import clintopics
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

ROW = {"model": "tpm", "metric": "npmi", "value": 0.1, "comparison_key": None}


@pytest.mark.parametrize(
    ("row", "message"),
    [(ROW | {"extra": 1}, "differ in the columns"), (ROW | {"value": None}, "may not hold nulls")],
)
def test_a_table_is_checked_on_writing(tmp_path, row, message):
    with pytest.raises(clintopics.StageError, match=message):
        RunFolder(tmp_path).write("metrics", "a", [row])


def test_a_second_writer_is_refused_and_disturbs_nothing(tmp_path):
    with Workspace(tmp_path).new_run() as run:
        with (
            pytest.raises(clintopics.StageError, match="Another run"),
            Workspace(tmp_path).new_run(),
        ):
            pass
        assert run.path.is_dir()


def test_unfinished_runs_leave_nothing(tmp_path):
    killed = tmp_path / "staging" / "20250131T020000Z-3fa9c1"
    killed.mkdir(parents=True)
    users_own = killed.with_name("export")
    users_own.mkdir()
    with pytest.raises(KeyError), Workspace(tmp_path).new_run():
        raise KeyError
    assert list((tmp_path / "staging").iterdir()) == [users_own]


def test_a_folder_with_other_files_keeps_its_permissions(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "thesis.txt").touch()
    staging = Workspace(tmp_path).private_folder("staging")
    assert (tmp_path.stat().st_mode & 0o777, staging.stat().st_mode & 0o777) == (0o755, 0o700)


def test_loading_says_what_is_missing(tmp_path):
    with pytest.raises(clintopics.InputError, match="no finished run"):
        clintopics.load(tmp_path)
    with pytest.raises(clintopics.InputError, match="no run 'x'"):
        clintopics.load(tmp_path, run_id="x")


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(clintopics.InputError, match="Upgrade clintopics"):
        RunFolder(tmp_path).manifest()
