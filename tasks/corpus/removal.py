"""Writes the table `boilerplate`, and suggests stop words for what it does not catch."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from clintopics.schemas.manifest import Facts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import CorpusSettings
from clintopics.tasks.corpus.boilerplate import Boilerplate, passages
from clintopics.tasks.progress import log, warn

Shards = Callable[[str], Iterable[tuple[str, pl.DataFrame]]]  # by the name of the pass

_MOST_TEMPLATE = 0.5  # of the words; beyond it the templates are what the notes have to say
_SUGGESTIONS = 20
_COMMON_SHARE = 0.05  # of the patients
_OUTSIDE_MENTIONS = 0.95  # of a word's uses


def remove_boilerplate(run: RunFolder, shards: Shards, settings: CorpusSettings) -> None:
    found = Boilerplate(run, shards("boilerplate"), settings)
    counts = _write_passages(run, found)
    if counts["template"] > _MOST_TEMPLATE * found.words and not settings.template_patients:
        share = counts["template"] / found.words
        warn(
            run,
            [
                f"Templates make up {share:.0%} of the words, so they were kept. "
                "Set corpus.template_patients to drop them all the same."
            ],
        )
        found.templates = found.templates[:0]
        counts = _write_passages(run, found)
    run.models.mkdir(exist_ok=True)
    np.save(run.models / "templates.npy", found.templates)
    named = {f"{kind}_words": count for kind, count in counts.items()}
    run.report(Facts(counts={"words": found.words, **named}))
    if settings.drop_templates or settings.drop_copied:
        shares = [counts[kind] / max(found.words, 1) for kind in ("template", "copied")]
        log.info(
            "corpus: %s of the words are templates, %s copied forward",
            *(f"{s:.1%}" for s in shares),
        )


def suggest_stop_words(
    run: RunFolder, words: pl.DataFrame, outside: Counter[str], patients: int
) -> None:
    """`outside` counts the training words that are in no mention."""
    common = words.filter("shown", pl.col("patients") >= _COMMON_SHARE * patients)
    ranked = common.sort("patients", "word", descending=[True, False])
    suggested = [
        label
        for word, label, count in ranked.select("word", "label", "count").iter_rows()
        if outside[word] >= _OUTSIDE_MENTIONS * count
    ]
    run.report(Facts(suggested_stopwords=suggested[:_SUGGESTIONS]))


def _write_passages(run: RunFolder, boilerplate: Boilerplate) -> Counter[str]:
    counts = Counter({"template": 0, "copied": 0})
    for part in run.parts():
        words = run.read_work("words", part)
        found = passages(words, boilerplate.kinds(part, words))
        run.write_work("passages", part, found)
        notes = run.read("notes", part, ["note_id", "text"])[found["note"]]
        text = pl.col("text").str.slice("start", pl.col("end") - pl.col("start"))
        run.write(
            "boilerplate", part, found.hstack(notes).select("note_id", "start", "end", "kind", text)
        )
        counts.update(dict(found.group_by("kind").agg(pl.sum("words")).iter_rows()))
    return counts
