"""medspaCy's side of phrase_speed.py, run by an interpreter that has medspaCy."""

import json
import sys
import time
from pathlib import Path

import medspacy
from loguru import logger
from medspacy.ner import TargetRule

logger.remove()  # its sentence splitter would log every token
job = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
started = time.perf_counter()
nlp = medspacy.load()
nlp.add_pipe("medspacy_sectionizer")
nlp.get_pipe("medspacy_target_matcher").add([TargetRule(*term) for term in job["terms"]])
ready = time.perf_counter()
mentions = sum(len(doc.ents) for doc in nlp.pipe(job["texts"]))
print(json.dumps([ready - started, time.perf_counter() - ready, mentions]))
