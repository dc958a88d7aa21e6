"""Words a second of phrase extraction on one core, beside medspaCy with the same terms.

    python -m venv /tmp/medspacy && /tmp/medspacy/bin/pip install medspacy==1.3.1 'numpy<2' click
    CLINTOPICS_DATA=... python benchmarks/phrase_speed.py /tmp/medspacy/bin/python

medspaCy needs an older spaCy, hence its own environment. Both read the same MTSamples notes once,
and find sentences, sections, concepts and their context.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import polars as pl

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor
from clintopics.tasks.phrases.lexicon import load_lexicon
from clintopics.tasks.text.placeholders import Placeholders

NOTES = 600


class Timing(NamedTuple):
    """What one extractor took, and what it found."""

    setup_seconds: float
    seconds: float
    mentions: int


def sample_notes() -> list[str]:
    """Returns the same distinct notes of MTSamples each time."""
    table = pl.read_csv(Path(os.environ["CLINTOPICS_DATA"], "mtsamples/mtsamples.csv.gz"))
    distinct = table["transcription"].drop_nulls().unique(maintain_order=True)
    return [text for text in distinct.sample(NOTES, seed=0) if text.strip()]


def time_clintopics(texts: list[str], *, tagger: bool) -> Timing:
    """Times our extractor, with the loading of the lexicon as part of its setup."""
    load_lexicon.cache_clear()
    started = time.perf_counter()
    extractor = Extractor(PhrasesSettings(tagger=tagger))
    placeholders = Placeholders()
    ready = time.perf_counter()
    mentions = 0
    for text in texts:
        mentions += len(extractor.extract(text, placeholders.blank(text)).mentions)
    return Timing(ready - started, time.perf_counter() - ready, mentions)


def time_medspacy(texts: list[str], python: str) -> Timing:
    """Times medspaCy with our lexicon's terms, by running medspacy_peer.py in that interpreter."""
    lexicon = load_lexicon(())
    terms = [(key, concept.group) for key, concept in (lexicon.terms | lexicon.capitals).items()]
    peer = Path(__file__).with_name("medspacy_peer.py")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as job:
        json.dump({"terms": terms, "texts": texts}, job)
        job.flush()
        output = subprocess.check_output([python, peer, job.name])
    return Timing(**json.loads(output))


def main(python: str) -> None:
    """Prints both speeds and their ratio. `python` is an interpreter that has medspaCy."""
    texts = sample_notes()
    words = sum(len(text.split()) for text in texts)
    timings = {
        "clintopics": time_clintopics(texts, tagger=True),
        "no tagger": time_clintopics(texts, tagger=False),
        "medspaCy": time_medspacy(texts, python),
    }
    print(f"{words:,} words, and a lexicon of {len(load_lexicon(()).terms):,} terms")
    for name, timing in timings.items():
        print(
            f"{name:11} ready in {timing.setup_seconds:5.1f} s; "
            f"{words / timing.seconds:7,.0f} words/s; {timing.mentions:,} found; "
            f"{timings['medspaCy'].seconds / timing.seconds:.1f} times medspaCy"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(sys.argv[1])
