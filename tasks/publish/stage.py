"""Publishes the folder first, so that a fault in tracking loses no trained model."""

from clintopics.schemas.errors import StageError
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.tasks.publish.folder import release
from clintopics.tasks.publish.tracking import track


def publish(run: RunFolder, settings: Settings, *, partial: bool) -> RunFolder:
    """A partial run is kept, but is neither current nor tracked."""
    published = release(run, settings, "partial" if partial else "promoted")
    if not partial:
        try:
            track(published, settings)
        except Exception as error:
            raise StageError(
                f"The run is complete and current in {published.path}, but MLflow did not record "
                f"it ({type(error).__name__}). Check the tracking store before the next run."
            ) from None
    return published
