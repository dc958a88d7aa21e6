"""Each kind of file in a workspace is emptied, cut and removed in turn, before the next night."""

import random
import shutil
from pathlib import Path
from unittest import mock

import pytest

import clintopics
from clintopics import example
from clintopics.models.checkpoints import Checkpoint
from clintopics.schemas.errors import DamagedError
from clintopics.schemas.tables import TABLES
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.evaluate import stage as evaluation
from clintopics.tasks.monitoring.health import check_health
from clintopics.tasks.topic_choices import name_topic
from clintopics.tasks.workspace.workspace import Workspace

pytestmark = pytest.mark.slow

SETTINGS = {
    "models": ["tpm"],
    "input.metadata": ["setting"],
    "corpus.drop_templates": False,
    "tpm": {"topics": 3, "iterations": 10, "start_iterations": 10, "warm_iterations": 55},
    "gate": {"npmi": 1, "perplexity": 1, "diversity": 1},
}
CURRENT_RUN = [
    "manifest.json",
    "report.html",
    "checksums.json",
    *(f"{table}/*" for table in TABLES),
    *(f"models/{name}" for name in ("metadata.json", "terms.json", "templates.npy")),
    "models/tpm/model.json",
    "models/tpm/weights.safetensors",
    "recipe/settings.json",
    "ledger/identities/*",
    "ledger/sides/*",
    "ledger/signals/*",
    "ledger/cases/*",
]
# These must make no difference to the next night.
MADE_AGAIN = [
    "state.json",
    "state.copy.json",
    "attempts/*",
    ".lock",
    ".state.lock",
    "runs/OLD/manifest.json",
    "runs/OLD/checksums.json",
    "runs/OLD/notes/*",
    "cache/input/*.arrow",
    "cache/input/*.json",
    *(f"cache/clean-*/{name}" for name in ("places/*", "words/*", "blanked/*", "checksums.json")),
    *(f"cache/phrases-*/{name}" for name in ("places/*", "mentions/*", "sections/*")),
    *(f"checkpoints/*/{name}" for name in ("summary.json", "checksums.json")),
    *(f"checkpoints/*/model/{name}" for name in ("model.json", "weights.safetensors")),
]


def damage(file, how, chance):
    """Writes a new file, since the old one may be linked into another folder."""
    content = bytearray(file.read_bytes())
    file.unlink()
    place = chance.randrange(len(content) // 4, 3 * len(content) // 4 + 1)
    if how == "flipped":
        content[place] ^= 1
    if how != "removed":
        file.write_bytes({"emptied": b"", "cut": content[:place], "flipped": content}[how])


class Project:
    """Two good nights, and a third that failed once its model was trained."""

    def __init__(self, folder, run_in):
        self.folder = folder
        self.workspace = folder / "workspace"
        self._run_in = run_in
        self.old = self.night(folder, 100)
        self.current = self.night(folder, 104)
        name_topic(Workspace(self.workspace), "tpm", self.current.topics["topic_id"][0], "Mine")
        self.undamaged = self.night(self.copy(folder / "undamaged"))
        with (
            mock.patch.object(evaluation, "_evaluate", side_effect=OSError),
            pytest.raises(OSError),
        ):
            self.night(folder)

    def night(self, folder, size=108, **how):
        notes = self.folder / "notes.csv"  # one path for all copies, since the tables record it
        example.write_notes(notes, example.generate(108)[:size])
        return self._run_in(folder, SETTINGS | {"input.paths": [notes]}, **how)

    def copy(self, folder):
        shutil.copytree(self.workspace, folder / "workspace", symlinks=True)
        return folder

    def files(self, folder, pattern):
        pattern = pattern.replace("OLD", self.old.run_id).replace("CURRENT", self.current.run_id)
        return sorted((folder / "workspace").glob(pattern))


@pytest.fixture(scope="module")
def project(tmp_path_factory, run_in):
    with mock.patch("clintopics.tasks.execution.workers.redact_errors", lambda _, work, __: work()):
        return Project(tmp_path_factory.mktemp("project"), run_in)


@pytest.fixture
def goes_on(project, assert_same_tables):
    def goes_on(folder):
        run = project.night(folder)
        assert run.status == "promoted"
        assert_same_tables(run, project.undamaged)
        return run

    return goes_on


def test_every_kind_of_file_is_listed(project):
    patterns = MADE_AGAIN + [f"runs/*/{name}" for name in CURRENT_RUN]
    patterns += ["cache/*/checksums.json"]
    listed = {file for pattern in patterns for file in project.files(project.folder, pattern)}
    assert {file for file in project.workspace.rglob("*") if file.is_file()} <= listed


@pytest.mark.parametrize("how", ["emptied", "cut", "removed"])
@pytest.mark.parametrize("pattern", MADE_AGAIN)
def test_what_can_be_made_again_is(project, goes_on, tmp_path, pattern, how):
    files = project.files(project.copy(tmp_path), pattern)
    assert files
    for file in files:
        damage(file, how, random.Random(pattern))
    goes_on(tmp_path)


@pytest.mark.parametrize("how", ["emptied", "cut", "removed"])
@pytest.mark.parametrize("name", CURRENT_RUN)
def test_damage_to_the_current_run_is_harmless_or_named_with_its_remedy(
    project, goes_on, tmp_path, name, how
):
    (file,) = project.files(project.copy(tmp_path), f"runs/CURRENT/{name}")
    damage(file, how, random.Random(name))
    try:
        run = goes_on(tmp_path)
    except DamagedError as error:
        assert str(file) in str(error)
        assert "clintopics run --cold" in str(error)
        if how == "removed":  # the remedy does the same however the file is damaged
            run = project.night(tmp_path, cold=True)
            assert (run.status, run.manifest["parent_run_id"]) == ("promoted", project.old.run_id)
    else:
        assert name == "checksums.json" or str(file) in run.manifest["warnings"][0]


@pytest.mark.parametrize("pattern", ["cache/phrases-*/mentions/*", "checkpoints/*/model/weights.*"])
def test_one_wrong_bit_is_found(project, goes_on, tmp_path, pattern):
    for file in project.files(project.copy(tmp_path), pattern):
        damage(file, "flipped", random.Random(0))
    goes_on(tmp_path)


@pytest.mark.parametrize("how", ["emptied", "cut", "flipped"])
def test_a_damaged_checkpoint_counts_as_none(tmp_path, how):
    checkpoint = Checkpoint(tmp_path)
    checkpoint.save({"topics": list(range(1000))}, sweep=50)
    assert checkpoint.load()[1] == {"sweep": 50}
    damage(tmp_path / "state.safetensors", how, random.Random(0))
    assert checkpoint.load() is None


def test_a_cache_without_checksums_that_lacks_a_table_is_made_again(project, goes_on, tmp_path):
    for cache in project.files(project.copy(tmp_path), "cache/phrases-*"):
        shutil.rmtree(cache / "mentions")
        (cache / "checksums.json").unlink()
    assert goes_on(tmp_path).manifest["counts"]["new_for_phrases"] == 108


def test_without_any_state_the_ids_and_names_are_taken_from_the_runs(project, goes_on, tmp_path):
    files = project.files(project.copy(tmp_path), "state*.json")
    for file in files:
        file.write_text("{")
    with pytest.raises(DamagedError, match=r"state\.json is missing or damaged.*delete"):
        project.night(tmp_path)
    for file in files:
        file.unlink()
    assert "Mine" in goes_on(tmp_path).topics["name"]


@pytest.mark.parametrize(
    "target", [None, "runs/gone", "/elsewhere/runs/CURRENT", "a file", "a folder"]
)
def test_when_latest_leads_nowhere_half_an_export_is_still_held_back(project, tmp_path, target):
    latest = project.copy(tmp_path) / "workspace/latest"
    latest.unlink()
    if target == "a file":
        latest.touch()
    elif target == "a folder":
        latest.mkdir()
    elif target:
        latest.symlink_to(target.replace("CURRENT", project.current.run_id))
    held = project.night(tmp_path, 70)
    assert (held.status, held.manifest["parent_run_id"]) == ("held_back", project.current.run_id)
    assert clintopics.load(latest.parent).run_id == project.current.run_id
    assert "CURRENT" in str(target) or "led to no run" in held.manifest["warnings"][0]


def test_with_the_only_models_gone_a_cold_run_is_still_checked(project, tmp_path):
    workspace = project.copy(tmp_path) / "workspace"
    shutil.rmtree(workspace / "runs" / project.old.run_id)
    shutil.rmtree(workspace / "latest/models")
    problems = check_health(load_settings(None, {"workspace": workspace})).problems
    assert any("models" in problem and "--cold" in problem for problem in problems)
    with pytest.raises(DamagedError, match="models is missing"):
        clintopics.load(workspace).score(project.folder / "notes.csv")
    assert project.night(tmp_path, 70, cold=True).status == "held_back"
    assert project.night(tmp_path, cold=True).status == "promoted"


def test_a_run_without_its_link_and_its_report_is_still_the_parent(project, tmp_path):
    workspace = project.copy(tmp_path) / "workspace"
    for name in ("latest/report.html", "latest"):
        (workspace / name).unlink()
    assert project.night(tmp_path).manifest["parent_run_id"] == project.current.run_id


def test_an_unchanged_night_replaces_a_damaged_run(project, tmp_path):
    (project.copy(tmp_path) / "workspace/latest/report.html").unlink()
    run = project.night(tmp_path, 104)
    assert (run.status, run.report.exists()) == ("promoted", True)


@pytest.mark.parametrize("name", ["models/tpm", "note_scores/tpm-00000.parquet", "ledger/sides"])
def test_damage_is_found_in_a_run_of_the_first_release(tmp_path, name):
    stored = Path(__file__).parents[1] / "stored/release-61ebb82/workspace"
    current = Workspace(shutil.copytree(stored, tmp_path / "workspace", symlinks=True)).current()
    assert current.damaged_files() == []
    shutil.move(current.path / name, tmp_path / "away")
    assert current.damaged_files()[0].is_relative_to(current.path / name)
