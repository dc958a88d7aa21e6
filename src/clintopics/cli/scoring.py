"""`clintopics score` and `suggest`."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from clintopics.cli.output import console, near, print_json, printable, say, table
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.bundle import load_bundle
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.scoring.batch import SCORE_TABLES
from clintopics.tasks.scoring.output import score_to_folder
from clintopics.tasks.scoring.suggestions import Prompt, read_prompt
from clintopics.tasks.workspace.workspace import Workspace

_NOTES_LISTED = 30


def score_and_show(
    settings: Settings, output: Path | None, field: str | None, *, as_json: bool
) -> None:
    if not output and not field:
        raise SettingsError("Say where the tables go with --output DIR.")
    work = partial(score_to_folder, settings, output, field)
    run_id, counts, audited = redact_errors("score", work, settings.workspace)
    odd = [] if audited is None else audited.filter("implausible").drop("run_id").to_dicts()
    if as_json:
        place = output and output.absolute()
        print_json(
            {"run_id": run_id, "path": place, **counts} | ({"implausible": odd} if field else {})
        )
        return
    say(f"Scored {counts['notes']:,} notes with {run_id}; {counts['rejected']:,} rejected.")
    if audited is not None:
        say(f"{len(odd):,} of {len(audited):,} notes read as if they had another {field}.")
        _show_implausible(odd)
    if output:
        tables = ", ".join([*SCORE_TABLES, "audit"] if field else SCORE_TABLES)
        say(f"{near(output.absolute())} holds {tables}.")


def _show_implausible(rows: list[dict[str, Any]]) -> None:
    listing = table("note", "recorded", "likelier", "times as likely")
    for row in rows[:_NOTES_LISTED]:
        cells = (printable(row[column]) for column in ("note_id", "recorded", "alternative"))
        listing.add_row(*cells, _times(row["log_ratio"]))
    if rows:
        console().print(listing)
    if rows[_NOTES_LISTED:]:
        say(f"These are the first {_NOTES_LISTED}; --output or --json gives all.")


def _times(log_ratio: float) -> str:
    return f"{math.exp(log_ratio):,.0f}" if log_ratio < math.log(1e6) else "over a million"


def prompt_of(settings: Settings, text: str, pairs: list[str], model: str | None) -> Prompt:
    metadata: dict[str, list[str]] = {}
    for field, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise SettingsError("--with takes FIELD=VALUE, such as age=70. Repeat it for several.")
        metadata.setdefault(field.strip(), []).append(value)
    run = Workspace(settings.workspace).run()
    return redact_errors(
        "suggest",
        lambda: read_prompt(load_bundle(run, settings), text, metadata, model),
        settings.workspace,
    )


def show_next_words(prompt: Prompt, count: int, *, as_json: bool) -> None:
    found = prompt.next_words(count)
    if as_json:
        rows = [{"word": word, "probability": chance} for word, chance in found]
        print_json({"model": prompt.model_name, "read_as": prompt.words, "next_words": rows})
        return
    say(f"{prompt.model_name} reads: {' '.join(prompt.words) or '(the start of a note)'}")
    listing = table("next word", "probability")
    for word, chance in found:
        listing.add_row(printable(word), f"{chance:.1%}")
    console().print(listing)


def show_sample(prompt: Prompt, words: list[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"model": prompt.model_name, "read_as": prompt.words, "continuation": words})
    else:
        say(" ".join([*prompt.words, "→", *words]))
