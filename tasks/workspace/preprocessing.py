"""Keeps in a run the settings and files that turn notes into its words, for scoring new ones.

They may list names, so they lie apart from `models` and the manifest.
"""

import json
import shutil
from pathlib import Path

from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS, Settings
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.digests import files_digest
from clintopics.tasks.phrases.user_lexicons import lexicon_files
from clintopics.tasks.workspace.note_cache import link_or_copy

# Where the training input lay and how it was packed says nothing of new notes.
_OF_THE_FILES = {"paths", "format", "query", "table", "joins", "encoding", "separator", "quoting"}


def save_recipe(run: RunFolder, settings: Settings) -> None:
    parent = Workspace(settings.workspace).parent_of(run)

    def kept(files: list[Path]) -> str:
        """A lexicon can be large, so an unchanged one is shared with the run before."""
        folder = Path(files_digest(files))
        (run.recipe / folder).mkdir(parents=True, exist_ok=True)
        for file in files:
            target, earlier = (one and one.recipe / folder / file.name for one in (run, parent))
            assert target
            if not target.exists() and earlier and earlier.exists():
                link_or_copy(earlier, target)
            elif not target.exists():
                shutil.copyfile(file, target)
        return str(folder / files[0].name)

    values = settings.model_dump(mode="json", include={"input", "clean", "phrases", "corpus"})
    values["input"] = {k: value for k, value in values["input"].items() if k not in _OF_THE_FILES}
    values["clean"]["stopwords"] = [
        name if name in BUILT_IN_STOP_LISTS else kept([Path(name)])
        for name in settings.clean.stopwords
    ]
    values["phrases"]["lexicons"] = [kept(lexicon_files(n)) for n in settings.phrases.lexicons]
    run.recipe.mkdir(exist_ok=True)
    (run.recipe / "settings.json").write_text(json.dumps(values, indent=1), encoding="utf-8")


def load_recipe(run: RunFolder) -> Settings:
    values = json.loads((run.recipe / "settings.json").read_bytes())
    for section, key in (("clean", "stopwords"), ("phrases", "lexicons")):
        values[section][key] = [
            name if name in BUILT_IN_STOP_LISTS else str(run.recipe.absolute() / name)
            for name in values[section][key]
        ]
    return Settings.model_validate(values)
