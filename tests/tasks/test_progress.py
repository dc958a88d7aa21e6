import logging

from clintopics.tasks.execution import progress


def test_a_log_gets_a_line_now_and_then_with_the_time_left_but_for_compiling(monkeypatch, caplog):
    monkeypatch.setattr(progress, "monotonic", iter([0, 300, 305, 360, 361]).__next__)
    with caplog.at_level(logging.INFO, "clintopics"), progress.progress("train") as report:
        for share in (0.01, 0.02, 0.25, 0.26):
            report(share, "epoch 1")
    assert caplog.messages == ["train: 1%, epoch 1", "train: 25%, epoch 1, about 3 min left"]
