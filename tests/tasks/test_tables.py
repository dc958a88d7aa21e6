"""What analysts read: the descriptions in the files, `topic_words` and `run.features`."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import clintopics
from clintopics.tasks.bundle import load_bundle
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.workspace.run_folder import RunFolder


def test_every_file_describes_its_table_and_each_column(small_run):
    files = [file for table in small_run.tables for file in (small_run.path / table).iterdir()]
    assert len(files) > 20
    for file in files:
        schema = pq.read_schema(file)
        for described in [schema, *schema]:
            assert described.metadata[b"description"].endswith(b"."), file


@pytest.mark.parametrize("model", ["tpm", "metrnn"])
def test_topic_words_is_the_models_distribution(small_run, model):
    masses = load_bundle(RunFolder(small_run.path), load_settings()).model(model).word_weights()
    for topic_id, mass in zip(
        small_run.manifest["models"][model]["topic_ids"], masses, strict=True
    ):
        words = small_run.topic_words.filter(model=model, topic_id=topic_id)
        assert 0.999 <= words["weight"].sum() <= 1.000001
        expected = mass / mass.sum()
        np.testing.assert_allclose(words["weight"], expected[words["word_id"]], rtol=1e-4)
        left_out = np.delete(expected, words["word_id"])
        assert left_out.max(initial=0) <= words["weight"].min() * 1.0001


def test_features_have_a_row_for_each_note_and_each_patient(night, rows):
    unknown = rows[0] | {"note_id": "odd", "patient_id": "lone", "text": "zzz qqq"}
    nobody = rows[1] | {"note_id": "nobody", "patient_id": ""}
    run = night([*rows[:150], unknown, nobody], {"shard_characters": 20_000})
    by_note = run.features()
    assert by_note.columns == ["note_id", "tpm_0", "tpm_1", "tpm_2", "tpm_3"]
    assert by_note["note_id"].equals(run.notes["note_id"])
    assert by_note.filter(note_id="odd").row(0) == ("odd", None, None, None, None)
    long = run.note_topics.with_columns(column=pl.format("tpm_{}", "topic_id"))
    expected = long.pivot("column", index="note_id", values="weight")
    assert_frame_equal(by_note.drop_nulls(), expected, check_column_order=False)

    by_patient = run.features("tpm", by="patient")
    assert set(by_patient["patient_id"]) == set(run.notes["patient_id"].drop_nulls())
    patient = run.notes["patient_id"].drop_nulls().mode()[0]
    own = by_note.join(run.notes.filter(patient_id=patient), on="note_id", how="semi")
    assert len(own) > 1
    assert by_patient.filter(patient_id=patient)["tpm_2"].item() == pytest.approx(
        own["tpm_2"].mean()
    )


def test_features_name_what_is_wrong(night, rows):
    run = night(rows[:150], {"input.patient": ""})
    with pytest.raises(clintopics.InputError, match=r"input\.patient"):
        run.features(by="patient")
    with pytest.raises(clintopics.SettingsError, match='"note" or "patient"'):
        run.features(by="notes")
    with pytest.raises(clintopics.SettingsError, match="It has: tpm"):
        run.features("metrnn")
