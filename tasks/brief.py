"""The morning brief: a run's signals in plain sentences, for the terminal, the report and Markdown.

It is made of the table `signals` alone, and so holds no note and no count of too few patients.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.summaries import escape
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

MOST_SIGNALS = 10  # of one night
CAUTION = (
    "A signal is a reason to read the notes, and does not show a cause. “Expected” is the number "
    "that similar patients, or the earlier weeks and months, would suggest."
)

_RECENT = timedelta(days=7)

Row = dict[str, Any]  # of `signals`


class Section(NamedTuple):
    """A heading, and the signals under it."""

    heading: str
    signals: list[Row]


@dataclass
class Brief:
    """What a team is told of one run."""

    headline: str
    sections: list[Section] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_brief(run: RunFolder, manifest: ManifestUpdate) -> Brief:
    """Returns the brief of a run, which may still be under way."""
    if not run.has("signals"):
        return Brief("This run has no signals. The next whole run will be their baseline.")
    signals = run.scan("signals").collect()
    new = signals.filter("new")
    told = new.head(MOST_SIGNALS)
    watched = signals.filter("watched", ~pl.col("rank").is_in(told["rank"].implode()))
    sections = [Section("New", told.to_dicts()), Section("Watched", watched.to_dicts())]
    if manifest.baseline:
        standing = signals.filter(~pl.col("watched")).head(MOST_SIGNALS)
        sections.append(Section("Already in the notes", standing.to_dicts()))
    sections = [one for one in sections if one.signals]
    notices = [why_uncounted(term) for term in manifest.uncounted_terms]
    return Brief(_headline(len(new), manifest), sections, notices)


def why_uncounted(term: str) -> str:
    """Says that a watched term has no count, and what to do."""
    return (
        f"{term!r} of signals.watch is not read as a medical phrase, so it is not counted. Check "
        "its spelling and phrases.enabled, or add it to a lexicon in phrases.lexicons."
    )


def recent_sections(workspace: Workspace, run: RunFolder) -> list[Section]:
    """Returns what was new in the promoted runs of the seven days before this one, latest first."""
    sections = []
    for earlier in reversed(workspace.published()):
        manifest = earlier.manifest()
        is_recent = run.started - _RECENT <= earlier.started and (
            manifest.finished < run.manifest().finished
        )
        if is_recent and manifest.status == "promoted" and manifest.counts.get("new_signals"):
            new = earlier.scan("signals").filter("new").head(MOST_SIGNALS).collect()
            heading = f"New on {_day(earlier.started.date())} (--run {earlier.run_id})"
            sections.append(Section(heading, new.to_dicts()))
    return sections


def sentence(row: Row) -> str:
    """Words one signal, such as "Rash, with unit ICU: 9 patients, where 1.2 were expected."""
    subject = row["label"][:1].upper() + row["label"][1:]
    if row["field"] is not None:
        subject += f", with {row['field']} {row['value']}"
    elif row["q_value"] is not None:
        subject += ", rising"

    if row["patients"] is None:
        count = "no patients, or too few to count,"
    else:
        count = f"{row['patients']:,} patient{'s' * (row['patients'] != 1)}"
    when = f"since {_day(row['period'])}" if row["period"] else "in all the notes"
    if row["expected"] is None:
        return f"{subject}: {count} {when}."
    return f"{subject}: {count} {when}, where {_expectation(row['expected'])} expected."


def as_markdown(run: RunFolder) -> str:
    """Returns the brief of a published run, for Prefect and MLflow."""
    brief = read_brief(run, run.manifest())
    paragraphs = [f"**{brief.headline}**", *map(escape, brief.notices)]
    if run.manifest().status == "held_back":
        paragraphs.insert(0, "**This run is held back, so its notes may be faulty.**")
    for heading, signals in brief.sections:
        lines = [f"- {escape(sentence(row))} (signal {row['rank']})" for row in signals]
        paragraphs += [f"### {heading}", "\n".join(lines)]
    if brief.sections:
        command = f"clintopics notes --run {run.run_id} --signal RANK"
        paragraphs += [CAUTION, f"To read a signal's notes: `{command}`"]
    return "\n\n".join(paragraphs)


def _headline(new: int, manifest: ManifestUpdate) -> str:
    notes = f"the notes up to {_day(manifest.last_day)}" if manifest.last_day else "the notes"
    if manifest.baseline:
        return f"This is the first look at {notes}, so nothing is new yet."
    if not new:
        return f"Nothing is new in {notes}."
    headline = f"{new} signal is new" if new == 1 else f"{new:,} signals are new"
    if new > MOST_SIGNALS:
        return f"{headline} in {notes}. The table signals has those after the first {MOST_SIGNALS}."
    return f"{headline} in {notes}."


def _expectation(patients: float) -> str:
    if patients < 0.1:
        return "almost none were"
    return f"{patients:.1f} were" if patients < 10 else f"{patients:,.0f} were"


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"
