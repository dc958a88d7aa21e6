"""Keeps in a run the settings and files that turn notes into its words, for scoring new notes.

They may list names, so they lie apart from the models and the manifest.
"""

import json
import shutil
from pathlib import Path

from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS, Settings
from clintopics.tasks.config.options import nest, values_affecting
from clintopics.tasks.phrases.user_lexicons import lexicon_files
from clintopics.tasks.workspace.digests import files_digest
from clintopics.tasks.workspace.files import link_or_copy
from clintopics.tasks.workspace.run_folder import RunFolder


def save_preprocessing(run: RunFolder, settings: Settings, parent: RunFolder | None) -> None:
    """Copies the text settings, stop lists and lexicons into the run."""
    values = values_affecting(settings, Affects.TEXT)
    values["clean.stopwords"] = [
        name if name in BUILT_IN_STOP_LISTS else _keep([Path(name)], run, parent)
        for name in settings.clean.stopwords
    ]
    values["phrases.lexicons"] = [
        _keep(lexicon_files(name), run, parent) for name in settings.phrases.lexicons
    ]
    run.preprocessing.mkdir(exist_ok=True)
    content = json.dumps(nest(values), indent=1)
    (run.preprocessing / "settings.json").write_text(content, encoding="utf-8")


def load_preprocessing(run: RunFolder) -> Settings:
    """Returns the run's text settings, which name its own copies of the files."""
    folder = run.preprocessing.absolute()
    values = json.loads((folder / "settings.json").read_bytes())
    values["clean"]["stopwords"] = [
        name if name in BUILT_IN_STOP_LISTS else str(folder / name)
        for name in values["clean"]["stopwords"]
    ]
    values["phrases"]["lexicons"] = [str(folder / name) for name in values["phrases"]["lexicons"]]
    values["phrases"].setdefault("tagger", False)  # the first release had none
    return Settings.model_validate(values)


def _keep(files: list[Path], run: RunFolder, parent: RunFolder | None) -> str:
    """Copies files that belong together into the run, and returns the first one's path there.

    A lexicon can be large, so one that has not changed is shared with the parent run.
    """
    subfolder = Path(files_digest(files))
    (run.preprocessing / subfolder).mkdir(parents=True, exist_ok=True)
    for file in files:
        relative = subfolder / file.name
        target = run.preprocessing / relative
        if target.exists():
            continue
        if parent and (parent.preprocessing / relative).exists():
            link_or_copy(parent.preprocessing / relative, target)
        else:
            shutil.copyfile(file, target)
    return str(subfolder / files[0].name)
