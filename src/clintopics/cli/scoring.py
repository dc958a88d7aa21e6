"""`clintopics score` and `suggest`."""

from functools import partial
from pathlib import Path

from clintopics.cli.output import console, near, print_json, printable, say, table
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.schemas.workspace import Workspace, scratch_folder
from clintopics.tasks.guard import guarded
from clintopics.tasks.scoring.batch import SCORE_TABLES, score_into
from clintopics.tasks.scoring.suggestions import Prompt, read_prompt


def score_and_show(settings: Settings, output: Path, *, as_json: bool) -> None:
    run = Workspace(settings.workspace).run()
    counts = guarded("score", partial(score_into, run, settings, output))
    if as_json:
        print_json({"run_id": run.run_id, "path": output.absolute(), **counts})
        return
    say(f"Scored {counts['notes']:,} notes with {run.run_id}; {counts['rejected']:,} rejected.")
    say(f"{near(output.absolute())} holds {', '.join(SCORE_TABLES)}.")


def prompt_of(settings: Settings, text: str, pairs: list[str], model: str | None) -> Prompt:
    metadata: dict[str, list[str]] = {}
    for field, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise SettingsError("--with takes FIELD=VALUE, such as age=70. Repeat it for several.")
        metadata.setdefault(field.strip(), []).append(value)
    run = Workspace(settings.workspace).run()
    with scratch_folder(settings.workspace) as folder:
        return guarded(
            "suggest", partial(read_prompt, run, settings, folder, text, metadata, model)
        )


def show_next_words(prompt: Prompt, count: int, *, as_json: bool) -> None:
    found = prompt.next_words(count)
    if as_json:
        rows = [{"word": word, "probability": chance} for word, chance in found]
        print_json({"model": prompt.name, "read_as": prompt.words, "next_words": rows})
        return
    say(f"{prompt.name} reads: {' '.join(prompt.words) or '(the start of a note)'}")
    listing = table("next word", "probability")
    for word, chance in found:
        listing.add_row(printable(word), f"{chance:.1%}")
    console().print(listing)


def show_sample(prompt: Prompt, words: list[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"model": prompt.name, "read_as": prompt.words, "continuation": words})
    else:
        say(" ".join([*prompt.words, "→", *words]))
