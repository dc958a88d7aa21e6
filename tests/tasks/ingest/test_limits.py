"""Past a limit comes a refusal, from a process that may use little memory and time."""

import gzip
import io
import os
import resource
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from clintopics.tasks.ingest import limits

PROGRAM = """
import resource, sys
from clintopics import InputError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading
import pyarrow  # the libraries' threads reserve their address space on first use
list(Reading(InputSettings(), frame=pyarrow.table({"text": ["a"] * 100_000})).batches())
with open("/proc/self/statm") as usage:
    cap = int(usage.read().split()[0]) * resource.getpagesize() + 700_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        Reading(InputSettings(paths=[path], metadata=["f"] if "field" in path else None))
        print("read")
    except InputError as error:
        print(error)
"""
ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
MSH = "MSH|^~\\&|||||20240301||MDM^T02|1|P|2.5\r"
LONG = limits.RECORD_CHARACTERS + 2_000_000


def bomb(name, head):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, head + b"a\n" * 50_000_000)
    return output.getvalue()


def parquet_bomb():
    pl.DataFrame({"text": ["a" * 100_000_000]}).write_parquet(
        output := io.BytesIO(), statistics=False
    )
    return output.getvalue()


CASES = {
    "note.csv": (lambda: "text\n" + "a" * (limits.NOTE_CHARACTERS + 1), "limit is 5,000,000"),
    "line.csv": (lambda: "text\n" + "," * LONG, "record of more than"),
    "quote.csv": (lambda: 'text\n"' + ("a" * 99 + "\n") * (LONG // 100), "record of more than"),
    "long.json": (lambda: '[{"text": "' + "a" * LONG, "record of more than"),
    "long.txt": (lambda: "a" * LONG, "record of more than"),
    "long.xml": (lambda: '<r><doc id="1"><text>' + "a" * LONG, "record of more than"),
    "wide.csv": (lambda: "text" + ",c" * 1_000_000 + "\n", "more than 5,000 columns"),
    "wide.jsonl": (lambda: "\n".join(f'{{"k{n}": 1}}' for n in range(6000)), "5,000 columns"),
    "field.csv": (
        lambda: "text,f\n" + "".join(f"a,v{n}\n" for n in range(limits.LEVELS + 9)),
        "more than 200,000 values",
    ),
    "deep.json": (lambda: "[" * 1_000_000, "100 levels deep"),
    "deep.jsonl": (lambda: '{"text": "a", "b": ' + "[" * 150 + "]" * 150 + "}", "100 levels deep"),
    "deep.xml": (lambda: "<a>" * 1_000_000, "100 levels deep"),
    "laughs.xml": (
        lambda: f'<!DOCTYPE r [<!ENTITY e0 "a">{ENTITIES}]><r><TEXT>&e11;</TEXT></r>',
        "entities",
    ),
    "fetch.xml": (
        lambda: '<!DOCTYPE r [<!ENTITY e SYSTEM "note.csv">]><r><TEXT>&e;</TEXT></r>',
        "entities",
    ),
    "dtd.xml": (lambda: '<!DOCTYPE r SYSTEM "note.csv"><r><TEXT>&e;</TEXT></r>', "entities"),
    "bomb.csv.gz": (
        lambda: gzip.compress(b"text\n") + gzip.compress(b"a\n" * 5_000_000) * 999,
        "200 times",
    ),
    "bomb.zip": (lambda: bomb("n.csv", b"text\n"), "200 times"),
    "bomb.xlsx": (lambda: bomb("xl/sharedStrings.xml", b"<sst>"), "200 times"),
    "long.hl7": (
        lambda: MSH + "OBX|1|TX|||" + ("a" * 99 + "\n") * (LONG // 100),
        "record of more than",
    ),
    "wide.hl7": (lambda: MSH + "OBX|1|TX|||" + "^" * 5_000_000, "500,000 fields"),
    "spaces.hl7": (lambda: MSH + "OBX|1|TX|||a\\.sp99999999999\\b", "read"),
    "long.rtf": (lambda: "{\\rtf1 " + "a" * LONG, "record of more than"),
    "fonts.rtf": (lambda: "{\\rtf1{\\fonttbl" + "\\f1\\fcharset0 " * 100_000 + "}a}", "read"),
    "links.rtf": (lambda: "{\\rtf1 a" + '{\\field{\\*\\fldinst{HYPERLINK "a"' * 30_000, "read"),
    "long.html": (lambda: "<p>" + "a" * LONG, "record of more than"),
    "deep.html": (lambda: "<div>" * 500_000 + "a", "100 levels deep"),
    "tags.html": (lambda: "<p>a</p>" * 2_000_000, "500,000 tags"),
    "open.html": (lambda: "<p>a</p>" + "<a " * 300_000, "read"),
    "deep.cda": (lambda: "<ClinicalDocument>" + "<a>" * 1_000_000, "100 levels deep"),
    "tags.cda": (lambda: "<ClinicalDocument>" + "<a/>" * 4_000_000, "500,000 tags"),
    "laughs.cda": (
        lambda: f'<!DOCTYPE r [<!ENTITY e0 "a">{ENTITIES}]><ClinicalDocument>&e11;',
        "entities",
    ),
    "bomb.parquet": (parquet_bomb, "200 times"),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (make, _) in CASES.items():
        content = make()
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, *(folder / name for name in CASES)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (120, 120)),
        text=True,
        env=os.environ | {"POLARS_MAX_THREADS": "2", "MALLOC_ARENA_MAX": "1"},
    )
    return dict(zip(CASES, printed.splitlines(), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as only Linux can")
@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_comes_a_refusal(answers, name):
    assert CASES[name][1] in answers[name]


def test_an_archive_in_an_archive_is_refused(read, encode):
    with pytest.raises(limits.LimitError, match="another zip"):
        read(encode.zipped({"inner.zip": encode.zipped({"n.csv": "text\na"})}), "outer.zip")


def test_a_very_long_real_note_is_read(read):
    assert len(read("text\n" + "Cough. " * 160_000)[1][0].text) == 1_120_000
