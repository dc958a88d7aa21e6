"""The user's own lexicons and pipelines."""

import json
import subprocess
import sys

import pytest
import spacy
from spacy.training import Example

from clintopics import SettingsError

MRSTY = "C9000001|T047|B2|Disease or Syndrome|AT1||\nC9000002|T078|A2|Idea or Concept|AT2||\n"


def umls(cui, term, language="ENG", status="S", suppress="N"):
    return f"{cui}|{language}|{status}|L1|PF|S1|Y|A1||||SRC|PT|1|{term}|0|{suppress}||\n"


LEXICONS = {
    "own.csv": 'Term,Name,concept_id,group\n"blue flurb",Flurb syndrome,C9000001,disorder\n',
    "own.jsonl": json.dumps(
        {
            "concept_id": "C9000001",
            "canonical_name": "Flurb syndrome",
            "aliases": ["blue flurb"],
            "types": ["T047"],
        }
    ),
    "MRCONSO.RRF": umls("C9000001", "Blue flurb")
    + umls("C9000001", "Flurb syndrome", status="P")
    + umls("C9000001", "bleu", language="FRE")
    + umls("C9000001", "again", suppress="O")
    + umls("C9000002", "notion"),
}


def summary(found):
    return [(mention["phrase"], mention["concept_id"], mention["group"]) for mention in found]


@pytest.mark.parametrize("name", LEXICONS)
def test_each_format_adds_its_terms(with_settings, tmp_path, name):
    (tmp_path / name).write_text(LEXICONS[name])
    (tmp_path / "MRSTY.RRF").write_text(MRSTY)
    found = with_settings(lexicons=[str(tmp_path / name)])("Chronic Blue-Flurbs again, bleu notion")
    assert summary(found) == [("chronic flurb syndrome", "C9000001", "disorder")]


def test_a_medtagger_dictionary(with_settings, tmp_path):
    lines = "blue\tflurb|Own|4000001|Condition|2\nzorb|Own|flurb_ache|FIND_OWN\n"
    (tmp_path / "own.lookup.dict").write_text(lines)
    found = with_settings(lexicons=[str(tmp_path / "own.lookup.dict")])("Blue flurbs and zorb")
    assert summary(found) == [
        ("blue flurb", "4000001", "disorder"),
        ("flurb ache", "flurb_ache", "finding"),
    ]


def test_the_users_terms_win_and_are_recorded(stages, write_csv, tmp_path):
    (tmp_path / "own.csv").write_text("term,name\nSOB,side of bed\nMS,morphine\nLasix,water pill\n")
    notes = write_csv([{"text": "SOB, MS and lasix"}])
    run = stages(
        {"input.paths": notes, "phrases.lexicons": [tmp_path / "own.csv"]}, until="phrases"
    )
    assert run.scan("mentions").collect()["phrase"].to_list() == [
        "side of bed",
        "morphine",
        "water pill",
    ]
    assert {"built-in lexicon and rules", str(tmp_path / "own.csv")} <= set(
        run.draft_manifest().resources
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "word\nflurb", "needs a header with the column `term`"),
        ("a.csv", "term,group\nflurb,ailment", "Line 2 .* one of the groups"),
        ("a.csv", "term\n", "has no terms"),
        ("a.jsonl", "{}", "Line 1 .* concept_id and canonical_name"),
        ("a.txt", "flurb", "MedTagger's tokens"),
        ("MRCONSO.RRF", umls("C1", "flurb"), "MRSTY.RRF"),
    ],
)
def test_a_bad_lexicon_is_explained(with_settings, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SettingsError, match=message):
        with_settings(lexicons=[str(tmp_path / name)])


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("ner")
    examples = []
    for term, label in [
        ("purple zorbing", "DISEASE"),
        ("wobbly knee pain", "ENTITY"),
        ("chest", "ENTITY"),
    ]:
        for template in ("She has {} now", "He has {} pain", "{} again"):
            text = template.format(term)
            entity = (text.index(term), text.index(term) + len(term), label)
            examples.append(Example.from_dict(nlp.make_doc(text), {"entities": [entity]}))
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(40):
        nlp.update(examples, sgd=optimizer)
    folder = tmp_path_factory.mktemp("pipeline")
    nlp.to_disk(folder)
    return folder


@pytest.mark.parametrize(
    ("text", "phrase", "group"),
    [
        ("She has purple zorbing now", "purple zorbing", "disorder"),
        ("She has wobbly knee pain now", "wobbly knee pain", "finding"),
        ("He has chest pain", "chest pain", "finding"),
    ],
)
def test_a_trained_pipelines_entities_merge_with_the_lexicons(
    with_settings, phrases, pipeline, text, phrase, group
):
    (mention,) = with_settings(model=str(pipeline))(text)
    assert (mention["phrase"], mention["group"]) == (phrase, group)
    assert (phrases(text) == [phrase]) == (phrase == "chest pain")


def test_a_pipeline_reads_a_long_note_in_pieces(with_settings, pipeline):
    text = "again again again\n" * 3500 + "She has purple zorbing now"
    last = with_settings(model=str(pipeline))(text)[-1]
    assert (last["start"], last["text"]) == (text.index("purple"), "purple zorbing")


def test_a_boolean_written_as_a_string_is_mended(with_settings, tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe(
        "tok2vec",
        config={
            "model": {
                "@architectures": "spacy.Tok2Vec.v2",
                "embed": {
                    "@architectures": "spacy.MultiHashEmbed.v2",
                    "width": 8,
                    "attrs": ["NORM"],
                    "rows": [10],
                    "include_static_vectors": False,
                },
                "encode": {
                    "@architectures": "spacy.MishWindowEncoder.v2",
                    "width": 8,
                    "window_size": 1,
                    "depth": 1,
                },
            }
        },
    )
    nlp.initialize()
    nlp.to_disk(tmp_path)
    config = (tmp_path / "config.cfg").read_text()
    altered = config.replace("include_static_vectors = false", 'include_static_vectors = "False"')
    assert altered != config
    (tmp_path / "config.cfg").write_text(altered)
    assert len(with_settings(model=str(tmp_path))("asthma")) == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("en_core_sci_sm", r"pip install --no-deps https://\S+/en_core_sci_sm-0.5.4.tar.gz"),
        ("en_core_web_sm", "python -m spacy download en_core_web_sm"),
        ("/absent/pipeline", "no folder with a spaCy pipeline"),
    ],
)
def test_a_missing_pipeline_names_the_way_to_install_it(with_settings, model, message):
    with pytest.raises(SettingsError, match=message):
        with_settings(model=model)


CHECK = """
import sys
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.checks import check_quickly

given = {"input": {"paths": ["notes.csv"]}, "phrases": {"model": "en_core_sci_sm"}}
try:
    check_quickly(Settings.model_validate(given))
except SettingsError as error:
    print("spacy" in sys.modules, error)
"""


def test_a_missing_pipeline_is_refused_before_spacy_is_imported(tmp_path):
    (tmp_path / "notes.csv").write_text("text\ncough\n")
    done = subprocess.run(
        [sys.executable, "-c", CHECK], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("False The pipeline en_core_sci_sm of phrases.model is not")


def test_an_installed_pipeline_is_found_by_its_name(with_settings, tmp_path, monkeypatch):
    (tmp_path / "en_flurb").mkdir()
    (tmp_path / "en_flurb/__init__.py").touch()
    spacy.blank("en").to_disk(tmp_path / "en_flurb/en_flurb-1.0")
    monkeypatch.syspath_prepend(tmp_path)
    assert len(with_settings(model="en-flurb")("asthma")) == 1
