"""Each export needs no settings. All patients here are invented."""

import base64
import csv
import io
import json
import zipfile
from datetime import date

import pytest


def summary(notes):
    return [(n.note_id, n.patient_id, n.date and str(n.date), n.text, n.metadata) for n in notes]


def test_mimic_iii(read, put, encode):
    codes = "ROW_ID,SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n"
    put(
        {
            "m/NOTEEVENTS.csv": "ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CHARTTIME,STORETIME,CATEGORY,"
            "DESCRIPTION,CGID,ISERROR,TEXT\n"
            "1,10,100.0,2151-08-04,,,Nursing ,Report,,,Seen by [**Name 12**]\n"
            "2,10,100,2151-08-05,,,Nursing,Report,,1,Wrong chart\n"
            "3,11,,2180-01-02,,,Radiology,Report,,,Clear lungs\n",
            "m/DIAGNOSES_ICD.csv": codes + "1,10,100,1,0117\n2,10,100,2,117\n3,10,100,3,117\n",
            "m/PROCEDURES_ICD.csv": codes + "1,10,100,1,3961\n",
            "m/OUTPUTEVENTS.csv": "ROW_ID,SUBJECT_ID,HADM_ID,ICUSTAY_ID,CHARTTIME,ITEMID,VALUE,"
            "STORETIME,CGID,ISERROR\n1,10,100,5,,40055,200,,,\n",
            "m/ADMISSIONS.csv": "ROW_ID,SUBJECT_ID,HADM_ID,DIAGNOSIS\n1,10,100,FEVER\n",
        }
    )
    for given in "m", "m/*.csv":
        reading, notes, rejected = read(None, given)
        first = {"category": "Nursing", "diagnoses": ["0117", "117"], "procedures": ["3961"]}
        last = {"category": "Radiology", "diagnoses": None, "procedures": None}
        assert summary(notes) == [
            ("1", "10", "2151-08-04", "Seen by [**Name 12**]", first),
            ("3", "11", "2180-01-02", "Clear lungs", last),
        ]
        assert (reading.layout.exports, rejected) == (["MIMIC-III"], [(2, "retracted")])


def test_mimic_iv_codes_keep_their_version(read, put):
    put(
        {
            "m/discharge.csv": "note_id,subject_id,hadm_id,note_type,note_seq,charttime,storetime,"
            "text\n10-DS-1,10,100,DS,1,2180-05-07 00:00:00,2180-05-09 15:26:00,Name: ___\n",
            "m/diagnoses_icd.csv": "subject_id,hadm_id,seq_num,icd_code,icd_version\n"
            "10,100,1,E8490,9\n10,100,2,E8490  ,10\n",
        }
    )
    metadata = {"note_type": "DS", "diagnoses": ["10:E8490", "9:E8490"]}
    assert summary(read(None, "m")[1]) == [("10-DS-1", "10", "2180-05-07", "Name: ___", metadata)]


def test_mimics_hidden_ages_are_90(read):
    content = "ROW_ID,SUBJECT_ID,HADM_ID,CATEGORY,TEXT,AGE\n1,1,1,a,rash,301.5\n2,2,2,a,gout,88\n"
    assert [note.metadata["AGE"] for note in read(content, metadata=["AGE"])[1]] == [90, 88]


def test_omop_in_a_database(read, encode):
    header = "note_id person_id note_date note_datetime note_type_concept_id note_class_concept_id"
    header += " note_title note_text visit_occurrence_id"
    rows = [header.split(), [1, 10, "2020-02-03", None, 32831, 3030653, "Letter", "Cough", 5]]
    conditions = [["visit_occurrence_id", "condition_concept_id"], [5, 254761]]
    notes = read(encode.db(rows, condition_occurrence=conditions), "cdm.db")[1]
    metadata = {"note_type": "32831", "note_class": "3030653", "conditions": ["254761"]}
    assert summary(notes) == [("1", "10", "2020-02-03", "Cough", metadata)]


def document(key, *attachments, **fields):
    content = [
        {"attachment": {"contentType": kind, "data": base64.b64encode(data).decode()}}
        for kind, data in attachments
    ]
    usual = {"status": "current", "subject": {"reference": "Patient/p1"}, "content": content}
    return {"resourceType": "DocumentReference", "id": key} | usual | fields


@pytest.mark.parametrize("bundled", [False, True])
def test_fhir(read, bundled):
    plain, pdf = ("text/plain; charset=ISO-8859-1", b"caf\xe9"), ("application/pdf", b"%PDF-")
    coded = {"type": {"coding": [{"display": "Consult"}]}, "category": [{"text": "Clinical"}]}
    resources = [
        document("a", pdf, plain, date="2020-02-03T23:00:00-05:00", **coded),
        document(
            "b",
            ("text/html", b"<style>p{}</style><p>BP &lt; 90</p>"),
            context={"period": {"start": "2021-01-01"}},
        ),
        document("c", plain, status="entered-in-error"),
        document("d", plain, status="superseded"),
        document("e", content=[{"attachment": {"url": "Binary/1"}}]),
        document("f", pdf),
        document("g", content=[{"attachment": {"data": "not base64!"}}]),
        {"resourceType": "Patient", "id": "p1", "text": {"div": "A name"}},
    ]
    bundle = {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]}
    content = json.dumps(bundle, indent=1) if bundled else "\n".join(map(json.dumps, resources))
    _, notes, rejected = read(content, "d.json" if bundled else "d.ndjson")
    assert summary(notes) == [
        ("a", "p1", "2020-02-03", "café", {"type": "Consult", "category": ["Clinical"]}),
        ("b", "p1", "2021-01-01", "BP < 90", {"type": None, "category": None}),
    ]
    assert [reason for _, reason in rejected] == [
        "retracted",
        "superseded",
        "attachment_has_no_data",
        "attachment_is_not_text",
        "attachment_is_damaged",
        "other_resource_type",
    ]


EPIC = "NOTE_ID,NOTE_CSN_ID,CONTACT_DATE_REAL,LINE,NOTE_TEXT\n"


def test_epic_takes_the_latest_version_with_its_lines_in_order(read):
    lines = "".join(f"1,9,65000.01,{n},{'abcdefghijk'[n - 1]}\n" for n in (10, 11, *range(1, 10)))
    content = EPIC + "1,8,65000,1,draft\n" + lines + "1,7,9999,1,first draft\n"
    reading, (note,), rejected = read(content)
    assert (note.text, note.lines, note.date) == ("abcdefghijk", 11, date(2018, 12, 18))
    assert rejected == [(1, "older_version"), (13, "older_version")]
    assert reading.accounts.records == 13
    assert read(content, line_joiner=" ")[1][0].text == "a b c d e f g h i j k"


def test_epic_never_passes_off_part_of_a_note(read):
    rows = [
        "1,1,1,1,a",
        "1,1,1,3,c",
        "2,2,1,1,a",
        "2,2,1,1,b",
        "3,3,1,1,a",
        "3,3,1,1,a",
        ",4,1,1,a",
    ]
    _, notes, rejected = read(EPIC + "\n".join(rows))
    assert [note.note_id for note in notes] == ["3"]
    assert [reason for _, reason in rejected] == [
        *["note_lacks_a_line"] * 2,
        *["id_has_another_text"] * 2,
        "repeated_note",
        "missing_id",
    ]


@pytest.mark.parametrize(
    ("files", "note_id", "patient"),
    [
        (
            {
                "2006.xml": '<ROOT><RECORD ID="641"><SMOKING STATUS="UNKNOWN"/>'
                '<TEXT>BP &lt; <PHI TYPE="X">90</PHI></TEXT></RECORD></ROOT>'
            },
            "641",
            None,
        ),
        (
            {"2008.xml": '<root><docs><doc id="2"><text>BP &lt; 90</text></doc></docs></root>'},
            "2",
            None,
        ),
        ({"11995": "BP < 90"}, "11995", None),
        (
            {"100-01.xml": "<deIdi2b2><TEXT><![CDATA[BP < 90]]></TEXT><TAGS/></deIdi2b2>"},
            "100-01",
            "100",
        ),
    ],
    ids=["2006", "2008", "2009", "2014"],
)
def test_i2b2(read, put, files, note_id, patient):
    put({f"in/{name}": content for name, content in files.items()})
    assert summary(read(None, "in")[1]) == [(note_id, patient, None, "BP < 90", {})]


def test_vaers(read, encode):
    tables = {
        "2000VAERSDATA.csv": b"VAERS_ID,RECVDATE,AGE_YRS,SEX,SYMPTOM_TEXT\n"
        b"1,01/03/2000,.5,F,39\xb0\n",
        "2000VAERSVAX.csv": "VAERS_ID,VAX_TYPE,VAX_MANU\n1,MMR,A\n1,IPV,A\n",
        "2000VAERSSYMPTOMS.csv": "VAERS_ID,SYMPTOM1\n1,Pyrexia\n",
    }
    metadata = {"age": 0.5, "sex": "F", "vaccine": ["IPV", "MMR"]}
    notes = read(encode.zipped(tables), "2000VAERSData.zip")[1]
    assert summary(notes) == [("1", None, "2000-01-03", "39°", metadata)]
    (note,) = read(None, "2000VAERSData.zip", metadata=["vaccine", "vax_manu", "AGE_YRS"])[1]
    assert note.metadata == {"vaccine": ["IPV", "MMR"], "vax_manu": "A", "AGE_YRS": 0.5}
    assert read(None, "2000VAERSData.zip", metadata=[])[1][0].metadata == {}


def test_a_vaers_report_with_follow_ups_is_its_latest_row(read, encode):
    tables = {
        "DATA.csv": "VAERS_ID,SYMPTOM_TEXT,ORDER\n1,first,1\n1,follow-up,2\n2,only,1\n",
        "VAX.csv": "VAERS_ID,VAX_TYPE,ORDER\n1,UNK,1\n1,MMR,2\n2,IPV,1\n",
    }
    _, notes, rejected = read(encode.zipped(tables), "2025.zip")
    found = [(note.text, note.metadata["vaccine"]) for note in notes]
    assert (found, rejected) == (
        [("follow-up", ["MMR"]), ("only", ["IPV"])],
        [(1, "older_version")],
    )


def test_mtsamples_as_usually_downloaded(read):
    content = ",description,medical_specialty,sample_name,transcription,keywords\n"
    content += "0,d, Urology,s,Vasectomy,urology\n1,d, Surgery,s,Vasectomy,surgery\n"
    both = {"medical_specialty": ["Surgery", "Urology"]}
    assert summary(read(content)[1]) == [(key, None, None, "Vasectomy", both) for key in "01"]


def test_mtsamples_is_accounted_for(stages, real_data):
    run = stages({"input.paths": real_data / "mtsamples/mtsamples.csv.gz"}, until="ingest")
    assert run.draft_manifest().counts == {"records": 4999, "notes": 4966, "rejected": 33}
    assert run.note_index().collect()["text_digest"].n_unique() == 2357


def test_vaers_agrees_with_a_plain_count(stages, real_data):
    texts, vaccines = {}, set()
    for path in (real_data / "vaers").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            data, vax = (
                csv.DictReader(io.StringIO(archive.read(name).decode("latin-1"), newline=""))
                for name in (f"{path.name[:4]}VAERSDATA.csv", f"{path.name[:4]}VAERSVAX.csv")
            )
            texts |= {row["VAERS_ID"]: row["SYMPTOM_TEXT"].strip() for row in data}
            vaccines |= {(row["VAERS_ID"], row["VAX_TYPE"]) for row in vax}
    run = stages({"input.paths": real_data / "vaers/*.zip"}, until="ingest")
    notes = run.scan("notes").collect()
    assert run.draft_manifest().counts["records"] == len(texts)
    assert set(notes["note_id"]) == {key for key, text in texts.items() if text}
    joined = notes.select("note_id", "meta_vaccine").explode("meta_vaccine")
    assert set(joined.rows()) == {pair for pair in vaccines if texts.get(pair[0])}
