import logging

from clintopics.tasks.execution import progress


def test_a_log_gets_a_line_now_and_then_with_the_time_left_but_for_compiling(monkeypatch, caplog):
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    with caplog.at_level(logging.INFO, "clintopics"), progress.progress("train") as show:
        for clock[0], share in [(300, 0.01), (305, 0.02), (360, 0.25), (361, 0.26)]:
            show(share, "epoch 1")
    assert caplog.messages == ["train: 1%, epoch 1", "train: 25%, epoch 1, about 3 min left"]
