"""Other people's vocabularies and pipelines do no harm."""

import pytest
import spacy

TEXT = "Family history of HIV. At 8 AM the patient saw Ann Zyxwell in the ED for an MRI."


def summary(mentions):
    return [(one["phrase"], one["group"], one["concept_id"], one["relative"]) for one in mentions]


def test_a_pipelines_spans_hide_no_cue_and_add_no_names(mention_finder, mentions, tmp_path):
    nlp = spacy.blank("en")
    spans = ["Family history of HIV", "patient", "Ann Zyxwell", "no rash", "wobbly gout"]
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "ENTITY", "pattern": s} for s in spans])
    nlp.to_disk(tmp_path)
    find = mention_finder(model=str(tmp_path))
    assert summary(find(TEXT)) == summary(mentions(TEXT))
    assert summary(find(TEXT))[0][::3] == ("hiv", True)
    assert find("no rash")[0]["negated"]
    assert summary(find("wobbly gout")) == [("wobbly gout", *summary(mentions("gout"))[0][1:])]


def test_a_vocabularys_terms_hide_no_cue(mention_finder, mentions, tmp_path):
    lines = [f'{{"concept_id": 1, "canonical_name": "{term}"}}' for term in (TEXT[:21], "Patient")]
    (tmp_path / "kb.jsonl").write_text("\n".join(lines))
    find = mention_finder(lexicons=[str(tmp_path / "kb.jsonl")])
    assert summary(find(TEXT)) == summary(mentions(TEXT))


def test_a_medtagger_dictionary_of_lemmas(mention_finder, mentions, tmp_path):
    lines = [f"{short}|Own|1|Condition|2" for short in ("am", "ed", "mri")]
    lines += ["tinnitus|Own|7|Condition|2", "buzz\tear|Own|7|Condition|2", "zorb\tache|8|FIND"]
    (tmp_path / "own.dict").write_text("\n".join(lines))
    find = mention_finder(lexicons=[str(tmp_path / "own.dict")])
    assert summary(find(TEXT)) == summary(mentions(TEXT))
    found = find("Tinnitus, buzzing in the ears, zorb aches")
    assert [(one["phrase"], one["concept_id"]) for one in found] == [
        ("tinnitus", "7"),
        ("tinnitus", "7"),
        ("zorb ache", "8"),
    ]


def test_a_real_medtagger_dictionary(mention_finder, mentions, real_data):
    find = mention_finder(lexicons=[str(real_data / "documents/medtagger-PASC.lookup.dict.gz")])
    assert [one["phrase"] for one in find(TEXT)] == [one["phrase"] for one in mentions(TEXT)]
    assert find("Ringing in both ears")[0]["phrase"] == "tinnitus"
    found = find("Pain in the chest. Pain in knee.")
    assert [one["phrase"] for one in found] == ["chest pain", "knee pain"]
    path = str(real_data / "documents/medtagger-PASC.lookup.dict.gz")
    alone = mention_finder(lexicons=[path], builtin=False, tagger=False)("Fever, cough and SOB")
    assert [one["phrase"] for one in alone][:2] == ["fever", "cough"]


def test_our_synonyms_take_a_vocabularys_concept(mention_finder, tmp_path):
    header = "concept_id,concept_name,domain_id,concept_class_id,standard_concept,invalid_reason"
    (tmp_path / "CONCEPT.csv").write_text(f"{header}\n11,Dyspnea,Condition,Disorder,S,")
    found = mention_finder(lexicons=[str(tmp_path / "CONCEPT.csv")])("SOB, shortness of breath")
    assert summary(found) == [("dyspnea", "disorder", "OMOP:11", False)] * 2


@pytest.mark.parametrize("separator", ["\t", ","])
def test_omops_concepts_with_their_synonyms(mention_finder, tmp_path, separator):
    tables = {
        "CONCEPT.csv": [
            "concept_id,concept_name,domain_id,concept_class_id,standard_concept,invalid_reason",
            "11,Flurb syndrome,Condition,Disorder,S,",
            "12,Zorbitude,Condition,Disorder,,U",
            "13,Zorbland,Geography,Country,S,",
        ],
        "CONCEPT_SYNONYM.csv": [
            "concept_id,concept_synonym_name,language_concept_id",
            "11,Blue flurb,4180186",
            "11,Flurbo azul,4182511",
        ],
    }
    for name, lines in tables.items():
        (tmp_path / name).write_text("\n".join(lines).replace(",", separator))
    find = mention_finder(lexicons=[str(tmp_path / "CONCEPT.csv")], builtin=False, tagger=False)
    found = find("Blue flurb, flurbo azul, zorbitude, Zorbland, hepatic lesion and gastritis")
    assert summary(found) == [("flurb syndrome", "disorder", "OMOP:11", False)]


def test_rxnorms_brands_take_the_name_of_their_ingredient(mention_finder, tmp_path):
    terms = [
        (1, "IN", "zorbamide"),
        (2, "BN", "Zorbex"),
        (3, "SBDC", "zorbamide hydrochloride 5 MG [Zorbex]"),
    ]
    terms += [(4, "BN", "Today"), (5, "BN", "Tylenol")]
    lines = [f"{n}|ENG||||||1|1|1||RXNORM|{kind}|1|{term}||N||" for n, kind, term in terms]
    (tmp_path / "RXNCONSO.RRF").write_text("\n".join(lines))
    found = mention_finder(lexicons=[str(tmp_path / "RXNCONSO.RRF")])("Zorbex 5 mg today, Tylenol")
    assert summary(found) == [
        ("zorbamide 5 mg", "drug", "RXNORM:2", False),
        ("acetaminophen", "drug", "RXNORM:5", False),
    ]


def test_terms_of_a_dictionary_that_have_no_code_are_no_synonyms(mention_finder, tmp_path):
    (tmp_path / "own.dict").write_text("zorbix\tlump||DISO\nquaxel\tsore||DISO\n")
    found = mention_finder(lexicons=[str(tmp_path / "own.dict")])("A zorbix lump. A quaxel sore.")
    assert [one["phrase"] for one in found] == ["zorbix lump", "quaxel sore"]
