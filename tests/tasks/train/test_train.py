import pytest

from clintopics import InputError, SettingsError, StageError
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.execution.runtime import check_device, runtime_beside_flow, scoring_runtime
from clintopics.tasks.train import check_corpus


def test_too_many_topics_are_refused_with_what_the_data_supports(stages, write_csv):
    notes = write_csv([{"text": f"cough fever rash wheeze nausea {n}"} for n in range(10)])
    with pytest.raises(InputError, match=r"enough for \d topic\(s\), not 200. Set tpm.topics"):
        stages({"input.paths": notes, "tpm.topics": 200})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"corpus.min_patients": 5000}, "lower corpus.min_patients"), ({}, "valid split has no note")],
)
def test_a_corpus_without_words_or_held_out_notes_is_refused(stages, write_csv, overrides, message):
    rows = [{"text": f"cough, fever, rash {n}", "part": "train"} for n in range(40)]
    with pytest.raises(InputError, match=message):
        stages({"input.paths": write_csv(rows), "input.split": "part", **overrides})


def test_a_diverging_model_fails_and_is_not_published(stages, small_settings, tmp_path):
    with pytest.raises(StageError, match=r"metrnn diverged.*not finite"):
        stages(small_settings | {"models": ["metrnn"], "metrnn.learning_rate": 1e30})
    assert not (tmp_path / "workspace/latest").exists()


def test_a_missing_gpu_is_a_settings_error():
    with pytest.raises(SettingsError, match="Use device=auto or cpu"):
        check_device(load_settings(None, {"device": "cuda:63"}))


def test_too_many_metadata_levels_are_refused_before_training(night, rows, monkeypatch):
    monkeypatch.setattr(check_corpus, "_MOST_COLUMNS", 2)
    with pytest.raises(InputError, match=r"topic_effects can take 2\. Lower corpus.max_levels"):
        night(rows[:150])


@pytest.mark.parametrize(("cluster", "device"), [(None, "cuda"), ("tcp://127.0.0.1:8786", "cpu")])
def test_beside_the_flow_a_clusters_models_load_on_the_cpu(cluster, device):
    settings = load_settings(None, {"device": "cuda", "cluster": cluster})
    assert runtime_beside_flow(settings).device == device


@pytest.mark.parametrize(
    ("model", "shards", "threads", "at_once"),
    [("metrnn", 1, 8, 1), ("metrnn", 3, 2, 3), ("metrnn", 50, 1, 8), ("tpm", 50, 8, 8)],
)
def test_a_network_divides_the_cores_among_its_shards(model, shards, threads, at_once):
    settings = load_settings(None, {"device": "cpu", "threads": 8})
    runtime, found = scoring_runtime(settings, model, shards)
    assert (runtime.threads, found) == (threads, at_once)
