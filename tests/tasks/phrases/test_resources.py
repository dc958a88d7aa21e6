"""The user's own lexicons and pipelines."""

import json
import subprocess
import sys

import pytest
import spacy
from spacy.training import Example

from clintopics import SettingsError
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.terms import Concept
from clintopics.tasks.phrases.user_lexicons import read_lexicon

MRSTY = "C9000001|T047|B2|Disease or Syndrome|AT1||\nC9000002|T078|A2|Idea or Concept|AT2||\n"


def umls(cui, term, language="ENG", status="S", suppress="N"):
    """Returns a line of MRCONSO.RRF."""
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


FLURB = Concept("flurb syndrome", "C9000001", "disorder")


def read(path, content, encoding="utf-8"):
    """Writes a lexicon, and returns the concept of each term that is read from it."""
    path.write_bytes(content.encode(encoding))
    return dict(read_lexicon(str(path)))


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("own.csv", ["blue flurb"]),
        ("own.jsonl", ["blue flurb", "Flurb syndrome"]),
        ("MRCONSO.RRF", ["Blue flurb", "Flurb syndrome"]),
    ],
)
def test_each_format_gives_its_terms(tmp_path, name, terms):
    (tmp_path / "MRSTY.RRF").write_text(MRSTY)
    assert read(tmp_path / name, LEXICONS[name]) == dict.fromkeys(terms, FLURB)


def test_a_lone_alias_need_not_be_in_a_list(tmp_path):
    line = '{"concept_id": 1, "canonical_name": "flurb", "aliases": "zorb"}'
    assert list(read(tmp_path / "kb.jsonl", line)) == ["flurb", "zorb"]


def test_a_medtagger_dictionary(tmp_path):
    lines = "blue\tflurb|Own|4000001|Condition|2\r\nzorb|Own|flurb_ache|FIND_OWN\r\n"
    assert read(tmp_path / "own.lookup.dict", lines) == {
        "blue flurb": Concept("blue flurb", "4000001", "disorder"),
        "zorb": Concept("flurb ache", "flurb_ache", "finding"),
    }


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_is_read_as_a_spreadsheet_saves_it(tmp_path, separator, encoding):
    rows = [["remark", " Term", "group"], ["", "café flurb", "T047"], [], ["short row", "zorb"]]
    content = "".join(separator.join(row) + "\r\n" for row in rows)
    assert read(tmp_path / "own.csv", content, encoding) == {
        "café flurb": Concept("café flurb", None, "disorder"),
        "zorb": Concept("zorb", None, "other"),
    }


def test_in_a_table_of_one_column_a_comma_is_part_of_the_term(tmp_path):
    assert list(read(tmp_path / "own.tsv", "term\nflurb, open\nzorb\n")) == ["flurb, open", "zorb"]


@pytest.mark.slow
def test_a_users_term_matches_by_its_key_and_grows_into_a_phrase(mention_finder, tmp_path):
    (tmp_path / "MRCONSO.RRF").write_text(LEXICONS["MRCONSO.RRF"])
    (tmp_path / "MRSTY.RRF").write_text(MRSTY)
    mentions = mention_finder(lexicons=[str(tmp_path / "MRCONSO.RRF")])
    (mention,) = mentions("Chronic Blue-Flurbs again, bleu notion")
    assert mention["phrase"] == "chronic flurb syndrome"
    assert mention["concept_id"] == "C9000001"
    assert mention["group"] == "disorder"


@pytest.mark.slow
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
        ("a.csv", "", "needs a header with the column `term`"),
        ("a.csv", 'term,name\n"flurb,zorb\nblue,flurb', "has a stray quote"),
        ("a.jsonl", "{}", "Line 1 .* concept_id and canonical_name"),
        ("a.txt", "flurb", "MedTagger's tokens"),
        ("MRCONSO.RRF", umls("C1", "flurb"), "MRSTY.RRF"),
    ],
)
def test_a_bad_lexicon_is_explained(tmp_path, name, content, message):
    with pytest.raises(SettingsError, match=message):
        read(tmp_path / name, content)


@pytest.mark.parametrize("name", ["a.csv", "a.dict"])
def test_a_lexicon_in_mixed_encodings_is_explained(tmp_path, name):
    (tmp_path / name).write_bytes("term|é|é|é\n".encode() + "é|a|b|c\n".encode("cp1252"))
    with pytest.raises(SettingsError, match="mixes encodings"):
        read_lexicon(str(tmp_path / name))


def test_a_missing_lexicon_is_explained(tmp_path):
    with pytest.raises(SettingsError, match=r"Cannot read the lexicon .*absent\.csv"):
        read_lexicon(str(tmp_path / "absent.csv"))


@pytest.fixture(scope="module")
def mentions_with_pipeline(mention_finder, tmp_path_factory):
    """Finds mentions with the help of a tiny pipeline that is trained on three entities."""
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
    return mention_finder(model=str(folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "phrase", "group"),
    [
        ("She has purple zorbing now", "purple zorbing", "disorder"),
        ("She has wobbly knee pain now", "wobbly knee pain", "finding"),
        ("He has chest pain", "chest pain", "finding"),
    ],
)
def test_a_trained_pipelines_entities_merge_with_the_lexicons(
    mentions_with_pipeline, phrases, text, phrase, group
):
    (mention,) = mentions_with_pipeline(text)
    assert (mention["phrase"], mention["group"]) == (phrase, group)
    assert (phrases(text) == [phrase]) == (phrase == "chest pain")


@pytest.mark.slow
def test_a_pipeline_reads_a_long_note_in_pieces(mentions_with_pipeline):
    text = "again again again\n" * 3500 + "She has purple zorbing now"
    last = mentions_with_pipeline(text)[-1]
    assert (last["start"], last["text"]) == (text.index("purple"), "purple zorbing")


@pytest.mark.slow
def test_a_boolean_written_as_a_string_is_mended(mention_finder, tmp_path):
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
    assert len(mention_finder(model=str(tmp_path))("asthma")) == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("en_core_sci_sm", r"pip install --no-deps https://\S+/en_core_sci_sm-0.5.4.tar.gz"),
        ("en_core_web_sm", "python -m spacy download en_core_web_sm"),
        ("/absent/pipeline", "no folder with a spaCy pipeline"),
    ],
)
def test_a_missing_pipeline_names_the_way_to_install_it(model, message):
    with pytest.raises(SettingsError, match=message):
        model_folder(model)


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


@pytest.mark.slow
def test_a_missing_pipeline_is_refused_before_spacy_is_imported(tmp_path):
    (tmp_path / "notes.csv").write_text("text\ncough\n")
    done = subprocess.run(
        [sys.executable, "-c", CHECK], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("False The pipeline en_core_sci_sm of phrases.model is not")


@pytest.mark.slow
def test_an_installed_pipeline_is_found_by_its_name(mention_finder, tmp_path, monkeypatch):
    (tmp_path / "en_flurb").mkdir()
    (tmp_path / "en_flurb/__init__.py").touch()
    spacy.blank("en").to_disk(tmp_path / "en_flurb/en_flurb-1.0")
    monkeypatch.syspath_prepend(tmp_path)
    assert len(mention_finder(model="en-flurb")("asthma")) == 1


def test_a_vocabulary_keeps_terms_that_only_start_like_a_cue(mention_finder, tmp_path):
    kept = ["Allergic rhinitis", "Status epilepticus", "Down syndrome", "Graft versus host disease"]
    terms = [*kept, "Asthma ruled out", "Fever absent", "Maternal history of gout", "Patient"]
    rows = [
        {"concept_id": f"C{n}", "canonical_name": term, "aliases": [], "types": ["T047"]}
        for n, term in enumerate(terms)
    ]
    path = tmp_path / "terms.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    find = mention_finder(lexicons=[str(path)], builtin=False, tagger=False)
    assert [one["text"] for one in find(". ".join(terms))] == kept
