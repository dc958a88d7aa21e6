"""Times medspaCy for phrase_speed.py, which runs this in an interpreter that has medspaCy.

The argument is a JSON file with `terms` and `texts`. The timing is printed as JSON.
"""

import json
import sys
import time
from pathlib import Path

import medspacy
from loguru import logger
from medspacy.ner import TargetRule

logger.remove()  # medspaCy's sentence splitter would log every token
job = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))

started = time.perf_counter()
nlp = medspacy.load()
nlp.add_pipe("medspacy_sectionizer")
rules = [TargetRule(term, group) for term, group in job["terms"]]
nlp.get_pipe("medspacy_target_matcher").add(rules)
ready = time.perf_counter()

mentions = sum(len(doc.ents) for doc in nlp.pipe(job["texts"]))
finished = time.perf_counter()

timing = {"setup_seconds": ready - started, "seconds": finished - ready, "mentions": mentions}
print(json.dumps(timing))
