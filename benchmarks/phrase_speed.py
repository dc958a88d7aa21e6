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

import polars as pl

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor
from clintopics.tasks.phrases.lexicon import load_lexicon
from clintopics.tasks.text.placeholders import Placeholders

NOTES = 600


def main(python: str) -> None:
    table = pl.read_csv(Path(os.environ["CLINTOPICS_DATA"], "mtsamples/mtsamples.csv.gz"))
    distinct = table["transcription"].drop_nulls().unique(maintain_order=True)
    texts = [text for text in distinct.sample(NOTES, seed=0) if text.strip()]
    words = sum(len(text.split()) for text in texts)

    started = time.perf_counter()
    lexicon = load_lexicon(())
    print(f"lexicon of {len(lexicon.terms):,} terms: {time.perf_counter() - started:.2f} s")
    extractor, placeholders = Extractor(PhrasesSettings()), Placeholders()
    ready = time.perf_counter()
    mentions = sum(len(extractor.extract(t, placeholders.blank(t)).mentions) for t in texts)
    results = {"clintopics": (ready - started, time.perf_counter() - ready, mentions)}

    terms = [(key, concept.group) for key, concept in (lexicon.terms | lexicon.capitals).items()]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as job:
        json.dump({"terms": terms, "texts": texts}, job)
        job.flush()
        peer = [python, Path(__file__).with_name("medspacy_peer.py"), job.name]
        results["medspaCy"] = json.loads(subprocess.check_output(peer))
    for name, (setup, seconds, found) in results.items():
        print(
            f"{name:11} ready in {setup:5.1f} s; {words / seconds:7,.0f} words/s; {found:,} found"
        )
    print(f"ratio {results['medspaCy'][1] / results['clintopics'][1]:.1f} over {words:,} words")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(sys.argv[1])
