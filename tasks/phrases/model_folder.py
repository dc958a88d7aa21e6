"""Finds the spaCy pipeline that `phrases.model` names.

This is apart from user_model.py, which loads the pipeline, so that the settings can be checked
without the seconds that importing spaCy takes.
"""

from importlib.util import find_spec
from pathlib import Path

from clintopics.schemas.errors import SettingsError

_SCISPACY_URL = (
    "https://s3-us-west-2.amazonaws.com/ai2-s2-scispacy/releases/v0.5.4/{name}-0.5.4.tar.gz"
)


def model_folder(model: str) -> Path:
    """Returns the folder that holds a pipeline's config.cfg and meta.json.

    `model` is the name of an installed package, or a path. The files may lie one folder further
    down, as they do in a package. Raises SettingsError if there is no such pipeline.
    """
    package = model.replace("-", "_")
    root = _package_folder(package) if package.isidentifier() else Path(model)
    for config in [root / "config.cfg", *sorted(root.glob("*/config.cfg"))]:
        if config.is_file() and config.with_name("meta.json").is_file():
            return config.parent
    raise SettingsError(
        f"phrases.model names {model}, which is no folder with a spaCy pipeline. "
        "Give the folder that holds config.cfg and meta.json."
    )


def _package_folder(name: str) -> Path:
    """Finds an installed package without importing it, or says how to install it."""
    spec = find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    if name.startswith(("en_core_sci_", "en_ner_")):
        # scispaCy's pipelines pin an older spaCy, and their names on PyPI are not their makers'.
        install = f"pip install --no-deps {_SCISPACY_URL.format(name=name)}"
    else:
        install = f"spacy download {name}"
    raise SettingsError(
        f"The pipeline {name} of phrases.model is not installed. Install it with "
        f"`python -m {install}`, or give its folder."
    )
