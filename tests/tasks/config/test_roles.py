"""What is derived from the settings' roles."""

import json
import tomllib

import pytest

from clintopics import SettingsError
from clintopics.schemas.roles import Affects
from clintopics.tasks.clean import clean_key
from clintopics.tasks.compare.grid import plan_trials
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.config.options import flatten, json_affecting, options
from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.config.writing import commented_file, to_toml
from clintopics.tasks.corpus.stage import terms_key
from clintopics.tasks.phrases.resources import phrases_key

# For each private setting: a good value, and a bad one, that name a patient.
PRIVATE = {
    "input.paths": (["/notes/Roe/1.txt", "/notes/Doe/1.txt"], [["Roe"]]),
    "input.query": ("SELECT * FROM notes WHERE name <> 'Roe'", ["Roe"]),
    "input.joins": (
        [{"query": "SELECT * FROM dx WHERE name <> 'Roe'", "on": "id", "columns": "code"}],
        [{"query": ["Roe"], "on": "id", "columns": "code"}],
    ),
    "clean.placeholders": (["Jane Roe"], ["(?P<Jane Roe>x)"]),
    "notify.urls": (["json://127.0.0.1/Roe"], [["Roe"]]),
}


def test_these_are_the_private_settings():
    assert {key for key, option in options().items() if option.role.private} == set(PRIVATE)


@pytest.mark.parametrize("key", PRIVATE)
def test_a_private_setting_reaches_no_manifest_error_or_grid(key):
    good, bad = PRIVATE[key]
    settings = load_settings(None, {key: good})
    assert "Roe" in settings.model_dump_json()
    assert "Roe" not in json.dumps(recordable(settings))
    with pytest.raises(SettingsError, match=key) as raised:
        load_settings(None, {key: bad})
    assert "Roe" not in str(raised.value)
    with pytest.raises(SettingsError, match="cannot be in a grid"):
        plan_trials({key: [good]}, lambda choices: load_settings(None, choices))


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ({"clean.stem": False}, {"clean"}),
        ({"clean.stopwords": ["english"]}, {"clean"}),
        ({"clean.placeholders": ["WARD"]}, {"clean", "phrases"}),
        ({"phrases.enabled": False}, {"phrases"}),
        ({"phrases.skip_contexts": ["negated"]}, {"terms"}),
        ({"corpus.drop_copied": False}, {"terms"}),
        ({"corpus.max_words": 10, "tpm.topics": 3, "threads": 1}, set()),
    ],
)
def test_a_setting_changes_the_keys_of_the_stages_that_it_affects(change, changed):
    keys = {"clean": clean_key, "phrases": phrases_key, "terms": terms_key}
    before = load_settings()
    after = load_settings(None, change)
    assert {name for name, key in keys.items() if key(before) != key(after)} == changed


def test_only_the_chosen_models_settings_count():
    def training(**overrides):
        return json_affecting(load_settings(None, {"models": "tpm"} | overrides), Affects.TRAIN)

    assert training() == training(metrnn={"hidden": 3}) != training(tpm={"topics": 3})


def test_never_cold_survives_the_way_to_the_flow():
    for never in (None, 0):
        text = to_toml(load_settings(None, {"nightly.cold_days": never}))
        assert tomllib.loads(text)["nightly"]["cold_days"] == 0


@pytest.mark.parametrize(
    "key", [k for k, option in options().items() if option.default is not None]
)
def test_none_is_refused_or_survives_the_way_to_the_flow(key):
    """TOML has no None, so a setting that took it would silently get its default there."""
    try:
        settings = load_settings(None, {key: None})
    except SettingsError as error:
        assert key in str(error)
    else:
        assert load_settings(None, tomllib.loads(to_toml(settings))) == settings


def test_a_commented_file_is_short_and_reads_back(tmp_path):
    chosen = {
        "input.paths": [str(tmp_path / 'my "notes".csv'), "/elsewhere/*.csv"],
        "input.kinds": {"icd.code": "categorical"},
        "input.joins": [{"path": str(tmp_path / "dx.csv"), "on": "visit", "columns": ["code"]}],
        "clean.placeholders": [r"WARD-\d+"],
        "clean.stem": False,
        "metrnn.profile": "paper",
    }
    config = tmp_path / "clintopics.toml"
    config.write_text(text := commented_file(chosen, tmp_path))
    assert set(flatten(tomllib.loads(text))) == set(chosen)
    assert str(tmp_path) not in text
    assert len(text.splitlines()) < 50
    assert load_settings(config) == load_settings(
        None, chosen, overrides_folder=tmp_path
    ).model_copy(
        update={"workspace": tmp_path / "workspace", "tracking": load_settings(config).tracking}
    )


def test_the_commented_examples_are_valid_settings(tmp_path):
    lines = commented_file({}, tmp_path).splitlines()
    uncommented = [line.removeprefix("# ") if " = " in line else line for line in lines]
    (tmp_path / "all.toml").write_text("\n".join(uncommented))
    assert load_settings(tmp_path / "all.toml").tpm.topics == 50
