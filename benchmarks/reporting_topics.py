"""Counts TPM's topics of VAERS that are mainly reporting words, with and without their removal.

    CLINTOPICS_DATA=... python benchmarks/reporting_topics.py FOLDER

A topic counts if at least half of its top 10 words are in the model-written list below.
"""

import os
import sys
from pathlib import Path

import polars as pl
import Stemmer

import clintopics

REPORTING = """
pt patient vaccinee subject client male female year old yo month day date time number lot dose
report reporter information info receive recv concern follow-up followup request provide available
unknown unspecified additional further state note indicate experience exp subsequently consider
case event adverse serious causality outcome status assess related relationship initial occur
manufacturer investigator study registry literature article source physician md doctor nurse
professional health care provider consumer pharmacist office clinic call phone contact advise
instruct told seen seek sought attention medical history record concomitant concurrent
administer given expected review receipt form vaers annual
"""
WITHOUT_REMOVAL = {"corpus.drop_templates": False, "clean.stopwords": ["english"]}


def main(folder: Path) -> None:
    stem = Stemmer.Stemmer("english").stemWord
    reporting = set(map(stem, REPORTING.split()))
    common = {"models": ["tpm"], "tpm.topics": 50, "tracking.folder": folder}
    for name, settings in (("default", {}), ("without removal", WITHOUT_REMOVAL)):
        notes = Path(os.environ["CLINTOPICS_DATA"], "vaers")
        run = clintopics.run(notes, settings=common | settings, workspace=folder / "workspace")
        top = run.topic_terms.filter(pl.col("rank") <= 10, kind="word")
        topics = top.group_by("topic_id").agg("term")["term"].to_list()
        slots = [sum(stem(word) in reporting for word in topic) for topic in topics]
        counts = run.manifest["counts"]
        print(
            f"{name}: {sum(n >= 5 for n in slots)} of {len(topics)} topics, "
            f"{sum(slots) / len(top):.0%} of the top-10 slots; "
            f"templates are {counts['template_words'] / counts['words']:.1%} of the words"
        )
        for topic, count in zip(topics, slots, strict=True):
            if count >= 5:
                print("   ", ", ".join(topic))


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
