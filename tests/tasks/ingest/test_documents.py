"""C-CDA, HL7 v2, FHIR, RTF and HTML give plain text. All patients here are invented."""

import base64
import contextlib
import json
import logging
import random
import shutil
from datetime import date
from html import escape
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clintopics import InputError
from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor

PDF = base64.b64encode(b"%PDF-1.7\n" + bytes(range(200))).decode()
RTF = r"{\rtf1\ansi{\fonttbl{\f0 Calibri;}}\f0 No rash\par Wheeze since Friday\par M\'e9ni\'e8re}"
HTML = (
    "<html><title>Letter</title><style>p{color:red}</style>"
    "<p>No&nbsp;rash</p><p>Whee<b>ze</b> since\n Friday</p><p>M&eacute;nière</p></html>"
)
LINES = ["No rash", "Wheeze since Friday", "Ménière"]


def lines(note):
    return list(filter(None, note.text.split("\n")))


def b64(text):
    return base64.b64encode(text.encode()).decode()


def context(text):
    mentions = Extractor(PhrasesSettings()).extract(text, text).mentions
    return {text[one["start"] : one["end"]].lower(): SimpleNamespace(**one) for one in mentions}


def section(title, narrative, *inner):
    inside = f"<title>{title}</title><text>{narrative}</text>{''.join(inner)}"
    return f"<component><section>{inside}</section></component>"


def cda(*sections, body=None, key="D1", header=""):
    body = body or f"<structuredBody>{''.join(sections)}</structuredBody>"
    return (
        '<?xml version="1.0" encoding="UTF-8"?><ClinicalDocument xmlns="urn:hl7-org:v3">'
        f'<id root="2.999" extension="{key}"/><code displayName="Consult note"/>'
        '<effectiveTime value="202402051130-0500"/><recordTarget><patientRole>'
        '<id root="2.16.840.1.113883.4.1" extension="000-00-0000"/>'
        '<id root="2.999.1" extension="P7"/><patient><name>SECRET</name></patient>'
        f"</patientRole></recordTarget>{header}<component>{body}</component></ClinicalDocument>"
    )


def message(*segments, kind="MDM^T02", key="D1", sent="20240206", parent="", status="AU"):
    head = [f"MSH|^~\\&|A|B|C|D|{sent}||{kind}|77|P|2.5", "PID|1||9^^^^SS~P7^^^^MR||SECRET^Name"]
    if kind.startswith("MDM"):
        head.append(f"TXA|1|CN|TX|202402051130||||||||{key}|{parent}||||{status}")
    return "\r".join([*head, *segments]) + "\r"


def obx(value, kind="TX", name="NOTE", status="F"):
    return f"OBX|1|{kind}|{name}||{value}||||||{status}"


def resource(key, attachment, **fields):
    content = [{"attachment": attachment}]
    return {"resourceType": "DocumentReference", "id": key, "content": content} | fields


def ndjson(*resources):
    return "\n".join(map(json.dumps, resources))


def test_a_cda_document_keeps_its_patient_date_and_sections(read):
    content = cda(
        section("Allergies", "<list><item>Sulfasalazine</item></list>"),
        section("FAMILY HISTORY", "", section("Mother", "<paragraph>Asthma</paragraph>")),
        section("Results", "<table><tr><td>Sodium</td><td>140</td></tr></table>"),
        section("Plan", 'Treat the <content>gout</content><content revised="delete">x</content>.'),
    )
    (note,) = read(content, "visit.xml")[1]
    assert (note.note_id, note.patient_id, note.date) == ("visit", "P7", date(2024, 2, 5))
    assert note.metadata == {"type": "Consult note"}
    assert note.text == (
        "Allergies:\nSulfasalazine\n\nFAMILY HISTORY:\nMother, Asthma\n\n"
        "Results:\nSodium | 140\n\nPlan:\nTreat the gout."
    )
    found = context(note.text)
    assert found["sulfasalazine"].section == "allergies"
    assert (found["asthma"].relative, found["gout"].relative) == (True, False)


def test_a_folder_of_cda_documents(read, put):
    def unstructured(kind, data):
        return (
            f'<nonXMLBody><text mediaType="{kind}" representation="B64">{data}</text></nonXMLBody>'
        )

    parent = '<parentDocument><id root="2.999" extension="D0"/></parentDocument>'
    link = f'<relatedDocument typeCode="RPLC">{parent}</relatedDocument>'
    put(
        {
            "in/1.xml": cda(section("Plan", "old"), key="D0"),
            "in/2.xml": cda(section("Plan", "new"), header=link),
            "in/3.xml": cda(body=unstructured("text/rtf", b64(RTF))),  # with the same id
            "in/4.xml": cda(body=unstructured("application/pdf", PDF)),
            "in/5.xml": cda(section("Plan", "cut"))[:-9],
            "in/README.txt": "About these files",
        }
    )
    _, notes, rejected = read(None, "in")
    assert [lines(note) for note in notes] == [["Plan:", "new"], LINES]
    reasons = ["superseded", "not_text", "invalid_xml", "text_file_beside_tables"]
    assert [reason for _, reason in rejected] == reasons


@pytest.mark.parametrize("name", ["m.hl7", "m.txt", "m"])
@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
def test_an_hl7_message_gives_only_its_text(read, name, line_end, caplog):
    caplog.set_level(logging.DEBUG, "hl7")
    content = message(
        obx(r"No rash\.br\\H\Wheeze\N\ \T\ cough~BP 120\S\80 C:\dir\ \XC3A9\ "),
        "NTE|1||SECRET",
        obx("SECRET", status="W"),
        obx("Review in a week"),
    )
    (note,) = read(content.replace("\r", line_end), name)[1]
    assert (note.note_id, note.patient_id, note.date) == ("D1", "P7", date(2024, 2, 5))
    assert note.text == "No rash\nWheeze & cough\nBP 120^80 C:\\dir\\ é \nReview in a week"
    assert not caplog.records


def test_a_feed_of_hl7_messages_gives_each_document_as_it_now_stands(read):
    messages = [
        "FHS|^~\\&|A\rBHS|^~\\&|A\r",
        message(obx("first"), status="PA"),
        message(obx("edited"), kind="MDM^T08", sent="202402061200"),
        message(kind="MDM^T03", sent="20240207"),
        message(obx("replaced"), key="D2"),
        message(obx("replacing"), key="D3", parent="D2", kind="MDM^T10"),
        message(obx("cancelled"), key="D4"),
        message(key="D4", kind="MDM^T11"),
        message(obx(f"^application^pdf^Base64^{PDF}", "ED"), key="D5"),
        message(obx(f"^text^rtf^Base64^{b64(RTF)}", "ED"), key="D6", status="PA"),
        message(kind="ADT^A01"),
    ]
    reading, notes, rejected = read("".join(f"\x0b{one}\x1c\r" for one in messages), "feed.hl7")
    found = [(note.note_id, lines(note)) for note in notes]
    assert found == [("D1", ["edited"]), ("D3", ["replacing"]), ("D6", LINES)]
    assert [reason for _, reason in rejected] == [
        "older_version",
        "other_resource_type",
        "superseded",
        "older_version",
        "retracted",
        "attachment_is_not_text",
        "other_resource_type",
    ]
    assert reading.warnings()[0].startswith("1 note(s) are preliminary")


def test_an_oru_has_a_note_for_each_order_of_each_patient(read):
    content = message(
        "OBR|1||R1|71045^Chest film|||20240301",
        obx("Clear lungs.", name="F^Findings"),
        obx("Normal.", name="I^Impression"),
        obx("72", "NM"),
        "PID|2||P8",
        "OBR|1||R2|71045^Chest film|||20240302",
        obx("Effusion."),
        kind="ORU^R01",
    )
    assert [(n.note_id, n.patient_id, n.date.day, n.text) for n in read(content, "r.hl7")[1]] == [
        ("R1", "P7", 1, "Findings:\nClear lungs.\nImpression:\nNormal."),
        ("R2", "P8", 2, "Effusion."),
    ]


def test_a_diagnostic_report_is_its_form_or_else_its_conclusion(read):
    def report(key, **fields):
        usual = {"subject": {"reference": "Patient/P7"}, "effectiveDateTime": "2024-02-05"}
        return {"resourceType": "DiagnosticReport", "id": key} | usual | fields

    content = ndjson(
        report("a", conclusion="Short.", presentedForm=[{"data": b64("Long.")}]),
        report("b", conclusion="Short.", presentedForm=[{"contentType": "image/png", "data": PDF}]),
        report("c", result=[{"reference": "Observation/1"}]),
        report("d", conclusion="Early.", status="preliminary"),
    )
    reading, notes, rejected = read(content, "r.ndjson")
    assert [note.text for note in notes] == ["Long.", "Short.", "Early."]
    assert (notes[0].patient_id, notes[0].date) == ("P7", date(2024, 2, 5))
    assert rejected == [(3, "other_resource_type")]
    assert reading.warnings()[0].startswith("1 note(s) are preliminary")


def test_a_bundle_resolves_its_binaries_and_replacements(read):
    replaces = [{"code": "replaces", "target": {"reference": "DocumentReference/old"}}]
    definitions = "<dl><dt>Rash</dt><dd>none</dd></dl>"
    resources = [
        resource("old", {"data": b64("Old.")}),
        resource("new", {"url": "Binary/b1"}, relatesTo=replaces),
        resource("list", {"contentType": "text/html", "data": b64(definitions)}),
        {"resourceType": "Binary", "id": "b1", "contentType": "text/rtf", "data": b64(RTF)},
    ]
    bundle = json.dumps({"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]})
    _, notes, rejected = read(bundle, "b.json")
    assert [lines(note) for note in notes] == [LINES, ["Rash", "none"]]
    assert rejected == [(1, "superseded"), (4, "other_resource_type")]
    assert len(read(bundle, "b.json", keep_superseded=True)[1]) == 3


def test_an_export_that_supersedes_nearly_all_names_the_setting(read):
    statuses = ["superseded"] * 9 + ["current"]
    content = ndjson(*(resource(n, {"data": b64("a")}, status=s) for n, s in enumerate(statuses)))
    assert "input.keep_superseded" in read(content, "d.ndjson")[0].warnings()[0]
    assert len(read(content, "d.ndjson", keep_superseded=True)[1]) == 10


@pytest.mark.parametrize(("markup", "suffix"), [(RTF, "rtf"), (HTML, "html")])
def test_markup_is_read_as_a_file_as_a_cell_and_as_cut_lines(read, encode, markup, suffix):
    pieces = [["1", n + 1, markup[9 * n : 9 * n + 9]] for n in range(len(markup) // 9 + 1)]
    for content, name in (
        (markup, f"n.{suffix}"),
        (markup, "n.txt"),
        (encode.csv([["text"], [markup]]), "n.csv"),
        (encode.csv([["note_id", "line", "note_text"], *pieces]), "n.csv"),
    ):
        (note,) = read(content, name)[1]
        assert lines(note) == LINES
    found = context(note.text)
    assert (found["rash"].negated, found["wheeze"].negated) == (True, False)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("Na <130, K >5, allergic to <SULFA> <i>", "Na <130, K >5, allergic to <SULFA> <i>"),
        ("No rash\r\nWheeze&nbsp;on <SULFA><br>", "No rash\nWheeze on <SULFA>"),
        ("<html><pre>No rash\nWheeze<br>Gout</pre></html>", "No rash\nWheeze\nGout"),
        ('<p><s>No</s> 10<sup>9</sup><span style="display: none">x</span></p>', "10^9"),
        (r"{\rtf1 {\deleted No }rash \strike not \strike0 today}", "rash   today"),
        ("\ufeff" + message(obx("Seen.\nHPI\nWheeze")), "Seen.\nHPI\nWheeze"),
        ("<p>BP <normal today</p>", "BP <normal today"),
        ("No <b>rash</b>\nWheeze", "No rash\nWheeze"),
        ("<div><pre>No rash\nWheeze</pre></div>", "No rash\nWheeze"),
        (r"{\rtf1 a {\field{\*\fldinst{HYPERLINK " + '"x"}}' + r"{\fldrslt{ b}}} c}", "a  b c"),
        (message(obx("Wheeze")), "Wheeze"),
        (cda(section("Plan", "Rest")), "Plan:\nRest"),
    ],
)
def test_what_a_cell_may_hold(read, encode, cell, text):
    assert read(encode.csv([["text"], [cell]]))[1][0].text == text


def test_a_cell_that_is_not_text_is_rejected(read, encode):
    image = base64.encodebytes(random.Random(1).randbytes(300)).decode()
    cells = [PDF, image, b"%PDF-1.7 \xff\xfe", bytes(range(256)) * 3, "<p> </p>", "Wheeze"]
    _, notes, rejected = read(encode.db([["text"], *([cell] for cell in cells)]), "n.db")
    assert [note.text for note in notes] == ["Wheeze"]
    assert [reason for _, reason in rejected] == [*["not_text"] * 4, "empty_text"]


def as_rtf(text_lines):
    units = ["".join(map(rtf_character, line)) for line in text_lines]
    return r"{\rtf1\ansi " + r"\par ".join(units) + "}"


def rtf_character(character):
    if character.isascii():
        return f"\\{character}" if character in "\\{}" else character
    units = character.encode("utf-16-be")
    numbers = [int.from_bytes(units[n : n + 2], signed=True) for n in range(0, len(units), 2)]
    return "".join(rf"\u{number}?" for number in numbers)


def as_hl7(text_lines):
    escapes = {"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"}
    return message(
        obx("\\.br\\".join(line.translate(str.maketrans(escapes)) for line in text_lines))
    )


def as_report(text_lines):
    form = {"contentType": "text/plain; charset=utf-8", "data": b64("\n".join(text_lines))}
    return json.dumps({"resourceType": "DiagnosticReport", "id": "1", "presentedForm": [form]})


WRITERS = {
    "n.rtf": as_rtf,
    "n.html": lambda text_lines: "".join(f"<div>{escape(line)}</div>" for line in text_lines),
    "n.hl7": as_hl7,
    "n.xml": lambda text_lines: cda(section("T", "<br/>".join(map(escape, text_lines)))),
    "n.json": as_report,
}
SIGNS = st.sampled_from([*"|^~\\&<>{}\"';", " a", "é", "😀"]) | st.characters(categories=["L", "N"])
A_LINE = st.lists(SIGNS, max_size=12).map(lambda signs: f"Seen{''.join(signs)}x")


@pytest.mark.parametrize("name", WRITERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(text_lines=st.lists(A_LINE, min_size=1, max_size=4))
def test_any_lines_are_read_back(read, name, text_lines):
    (note,) = read(WRITERS[name](text_lines), name)[1]
    assert [line for line in lines(note) if line != "T:"] == text_lines


def mutated(content, chance):
    data = bytearray(content.encode())
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        copied = data[chance.randrange(len(data) + 1) :][: chance.randint(1, 20)]
        sign = bytes([chance.choice(b'|^~\\&<>{}[]"\r\0\xff9-')])
        data[start : start + chance.choice([0, 1, 1, 5, 30])] = chance.choice([b"", sign, copied])
    return bytes(data)


SAMPLES = {
    "rtf": r"{\rtf1\ansi\ansicpg1252\uc1{\fonttbl{\f0\fcharset0 A;}}\u233?{\pict\bin2 ab}\'e9 x}",
    "html": HTML + "<table><tr><td>a&#1;<td>b</table><pre>a\nb</pre>",
    "hl7": message(
        "OBR|1||R1", obx(r"a\.sp2\b\X41\~c"), obx(f"^text^html^Base64^{b64(HTML)}", "ED")
    ),
    "xml": cda(section("Plan", "<list><item>a</item></list>", section("More", "b"))),
    "ndjson": ndjson(
        resource("a", {"contentType": "text/html", "data": b64(HTML)}, relatesTo=[{"code": "x"}]),
        {"resourceType": "Bundle", "entry": [{"resource": resource("b", {"url": "Binary/1"})}]},
    )
    + "\n",
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_damaged_document_is_read_rejected_or_refused(read, put, tmp_path, suffix):
    chance = random.Random(suffix)
    accounted_for = 0
    for _ in range(40):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        put({f"in/{n}.{suffix}": mutated(SAMPLES[suffix], chance) for n in range(3)})
        put({f"in/whole.{suffix}": SAMPLES[suffix]})
        with contextlib.suppress(InputError):
            accounted_for += read(None, "in")[0].accounts.records
    assert accounted_for > 20


def test_an_attachment_without_an_address_gets_no_other_notes_binary(read):
    binary = {"resourceType": "Binary", "id": "b", "data": b64("Wheeze")}
    resources = [binary, resource("a", {"url": "Binary/b"}), resource("c", {"title": "withheld"})]
    bundle = {"resourceType": "Bundle", "entry": [{"resource": one} for one in resources]}
    _, notes, rejected = read(json.dumps(bundle), "b.json")
    assert ([n.note_id for n in notes], rejected[-1]) == (["a"], (3, "attachment_has_no_data"))


def test_rtf_may_be_cut_over_several_segments(read):
    pieces = [obx(f"^text^rtf^Base64^{b64(piece)}", "ED") for piece in (RTF[:52], RTF[52:])]
    assert lines(read(message(*pieces), "m.hl7")[1][0]) == LINES


def test_the_latest_version_of_a_fhir_resource_counts(read):
    content = ndjson(
        resource("a", {"data": b64("Nodule.")}, meta={"versionId": "9"}),
        resource("a", {"data": b64("No nodule.")}, meta={"versionId": "10"}),
        resource("b", {"data": b64("Plain.")}),
    )
    _, notes, rejected = read(content, "r.ndjson")
    assert [note.text for note in notes] == ["No nodule.", "Plain."]
    assert rejected == [(1, "older_version")]


def test_an_addendum_does_not_replace_its_note(read):
    content = message(obx("Whole note.")) + message(obx("More."), kind="MDM^T06", sent="20240207")
    assert [note.text for note in read(content, "m.hl7")[1]] == ["Whole note.", "More."]


def test_html_is_read_as_a_browser_shows_it(read):
    style = ".gone, span.out {display: none} @media print {.screen {display: none}}"
    body = '<p class="screen">Cough <span class="x out">and sepsis</span></p>'
    body += '<p><input type="checkbox">Nausea <input type="checkbox" checked>Rash</p>'
    (note,) = read(f"<html><style>{style}</style>{body}</html>", "a.html")[1]
    assert lines(note) == ["Cough", "☐ Nausea ☒ Rash"]


def test_what_stands_under_a_standard_heading_of_allergies_is_not_present():
    found = context("Problems:\nGout\n\nALLERGIES, ADVERSE REACTIONS, ALERTS:\nCodeine | Nausea")
    assert [name for name, mention in found.items() if mention.present] == ["gout"]
    assert found["codeine"].section == "allergies"
