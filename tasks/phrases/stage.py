"""Writes `mentions`, and where each note's sections lie."""

import polars as pl

from clintopics.schemas.manifest import Facts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.tasks.progress import log, tracked

_SECTIONS = pl.Schema({"note": pl.Int32, "start": pl.Int32, "end": pl.Int32, "section": pl.String})


def find_phrases(run: RunFolder, settings: Settings) -> None:
    if not settings.phrases.enabled:
        for part in run.parts():
            run.write("mentions", part, [])
            run.write_work("sections", part, _SECTIONS.to_frame())
        return

    from clintopics.tasks.phrases.extractor import Extractor  # spaCy takes seconds to import

    extractor = Extractor(settings.phrases)
    count = 0
    for part in tracked("phrases", run.parts()):
        notes = run.read("notes", part, ["note_id", "text"])
        blanked = run.read_work("blanked", part)["text"]
        mentions, sections = [], []
        for number, (note_id, text) in enumerate(notes.iter_rows()):
            found = extractor.extract(text, blanked[number])
            mentions += [{"note_id": note_id, **mention} for mention in found.mentions]
            sections += [(number, *section) for section in found.sections]
        run.write("mentions", part, mentions)
        run.write_work("sections", part, pl.DataFrame(sections, _SECTIONS, orient="row"))
        count += len(mentions)
    run.report(Facts(counts={"mentions": count}, resources=extractor.resources()))
    log.info("phrases: %s mentions", f"{count:,}")
