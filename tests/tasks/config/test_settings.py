from pathlib import Path

import pytest

from clintopics import SettingsError
from clintopics.tasks.config.loading import load_settings, parse_override
from clintopics.tasks.config.options import options
from clintopics.tasks.config.privacy import password_environment, recordable, without_login


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tpm.topic": 5}, r"Unknown setting 'tpm.topic'. Did you mean 'tpm.topics'\?"),
        ({"min_patients": 5}, "Did you mean 'corpus.min_patients'"),
        ({"tpm": 5}, "Did you mean 'tpm.topics'"),
        ({"clean.placeholders": ["a{99999999999999}"]}, "pattern 1 has too large a count"),
        ({"tpm.topics": 0}, "tpm.topics cannot be 0: it should be greater than or equal to 1"),
        ({"metrnn": {"cell": "transformer"}}, "metrnn.cell cannot be .*'lstm', 'gru' or 'rnn'"),
        ({"metrnn.learning_rate": float("inf")}, "metrnn.learning_rate cannot be inf"),
        ({"models": ["tmp"]}, "models cannot be 'tmp'"),
        ({"models": []}, "models cannot be"),
        ({"device": "gpu"}, "use auto, cpu, cuda or cuda:N"),
        ({"input.text": 5}, r"^The setting input\.text cannot be 5: give a column's name[^.]*\.$"),
        ({"input.encoding": "klingon"}, "name an encoding"),
        ({"clean.placeholders": ["("]}, "not a regular expression"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(overrides, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(None, overrides)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.b=3", 3),
        ("a.b=false", False),
        ('a.b=["x", "y"]', ["x", "y"]),
        ("a.b=note text", "note text"),
        ("a.b=%d/%m=%Y", "%d/%m=%Y"),
        ("a.b=", ""),
    ],
)
def test_an_override_is_toml_or_a_string(text, expected):
    assert parse_override(text) == ("a.b", expected)


def test_paths_resolve_against_the_file_and_overrides_against_the_working_directory(tmp_path):
    config = tmp_path / "team" / "settings.toml"
    config.parent.mkdir()
    config.write_text('[input]\npaths = "in/*.csv"\n[clean]\nstopwords = ["english", "own.txt"]')
    settings = load_settings(config, {"phrases.lexicons": ["terms.csv"]})
    assert settings.input.paths == [str(tmp_path / "team/in/*.csv")]
    assert settings.clean.stopwords == ["english", str(tmp_path / "team/own.txt")]
    assert settings.workspace == tmp_path / "team/workspace"
    assert settings.tracking.folder == tmp_path / "team"
    assert settings.phrases.lexicons == [str(Path.cwd() / "terms.csv")]


def test_a_profile_sets_defaults_and_yields_to_given_values():
    metrnn = load_settings(None, {"metrnn.profile": "paper", "metrnn.hidden": 64}).metrnn
    assert (metrnn.optimizer, metrnn.dropout, metrnn.pointer, metrnn.hidden) == (
        "adagrad",
        0,
        0,
        64,
    )


def test_settings_survive_being_passed_to_the_flow():
    overrides = {"input.metadata": "icd.code", "input.kinds.icd.code": "categorical"}
    settings = load_settings(None, overrides | {"metrnn.profile": "paper", "input.paths": "*.csv"})
    assert settings.input.kinds == {"icd.code": "categorical"}
    assert load_settings(None, settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("content", "message"), [(None, "clintopics init"), ("a = ", "not valid TOML")]
)
def test_a_bad_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "c.toml").write_text(content)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "c.toml")


@pytest.mark.parametrize(
    "address",
    ["postgresql://ann:hun%74er@2@db/notes", "postgresql://ann@db/notes?password=hunter%402"],
)
def test_a_password_is_taken_out_of_its_address(address):
    settings = load_settings(None, {"input.paths": address})
    assert settings.input.paths == ["postgresql://ann@db/notes"]
    assert password_environment(settings.input) == {"PGPASSWORD": "hunter@2"}
    assert "hunter" not in repr(settings) + settings.model_dump_json()


@pytest.mark.parametrize("address", ["mysql://ann:hunter2@db/notes", "host=db password=hunter2"])
def test_another_kind_of_address_is_refused_without_repeating_it(address):
    with pytest.raises(SettingsError, match="postgresql://USER") as raised:
        load_settings(None, {"input.paths": address})
    assert "hunter2" not in str(raised.value)


def test_every_setting_is_described():
    assert [option.key for option in options().values() if not option.description] == []


@pytest.mark.parametrize(
    ("address", "bare", "password"),
    [
        ("db:5432/notes?user=ann@site", "db:5432/notes?user=ann@site", None),
        ("ann:a/b@c@db/notes?options=x@y", "ann@db/notes?options=x@y", "a/b@c"),
        ("ann:a@b/c@db/notes?sslmode=require", "ann@db/notes?sslmode=require", "a@b/c"),
        ("ann:a/b?c=d@db/notes", "ann@db/notes", "a/b?c=d"),
        (
            "ann@db/notes?PASSWORD=hunter2&sslmode=require",
            "ann@db/notes?sslmode=require",
            "hunter2",
        ),
        (f"ann:{'token' * 200}@db/notes", "ann@db/notes", "token" * 200),
    ],
    ids=range(6),
)
def test_only_the_password_is_taken_out(address, bare, password):
    given = load_settings(None, {"input.paths": f"postgresql://{address}"}).input
    assert given.paths == [f"postgresql://{bare}"]
    assert password_environment(given).get("PGPASSWORD") == password


@pytest.mark.parametrize(
    "address",
    [
        Path("postgresql://ann:hunter2@db/notes"),
        "ann:hunter2@db/notes",
        "host=db password = hunter2",
        "postgresql://db/notes?sslpassword=hunter2",
    ],
)
def test_a_misspelt_address_is_not_repeated(address):
    with pytest.raises(SettingsError) as raised:
        load_settings(None, {"input.paths": address})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "name", ["'O''Doe'", r"E'O\'Doe'", "$n$Doe$n$", "$$Doe$$", '"Doe"', "-- Doe's", "/* Doe */"]
)
def test_a_query_is_recorded_without_what_may_name_a_patient(name):
    settings = load_settings(None, {"input.query": f"SELECT {name}\nFROM t WHERE a = 'Doe'"})
    query = recordable(settings)["input"]["query"]
    assert query == "SELECT ?\nFROM t WHERE a = ?"


@pytest.mark.parametrize(
    ("given", "recorded"),
    [
        (["Doe/1.txt", "Roe/1.txt", "dx.csv.gz"], ["**", "dx.csv.gz"]),
        (["Doe", "Roe"], ["**"]),
        (["Doe.json", "Roe.json"], ["**"]),
        (["Doe.pdf", "notes.xlsx"], ["*", "notes.xlsx"]),
        (["notes.json"], ["notes.json"]),
    ],
)
def test_a_file_or_folder_for_each_patient_is_not_recorded(tmp_path, given, recorded):
    for name in given:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch() if "." in name else (tmp_path / name).mkdir()
    settings = load_settings(None, {"input.paths": given}, overrides_folder=tmp_path)
    paths = recordable(settings)["input"]["paths"]
    assert paths == [str(tmp_path / name) for name in recorded]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://ann:SECRET@mlflow.example/ui?x=1", "https://mlflow.example/ui"),
        ("https://ann:SEC@R?ET@mlflow.example", "https://mlflow.example"),
        (
            "postgresql://db.example/runs?user=ann@db&password=SECRET",
            "postgresql://db.example/runs",
        ),
        ("https://mlflow.example?user=ann@db&password=SECRET", "https://mlflow.example"),
        ("https://mlflow.example/a/b?user=ann@db&password=SECRET", "https://mlflow.example/a/b"),
        ("sqlite:////data/mlflow.db", "sqlite:////data/mlflow.db"),
    ],
)
def test_a_server_is_shown_without_its_login_and_options(address, shown):
    assert without_login(address) == shown
