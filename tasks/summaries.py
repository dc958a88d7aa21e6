"""A run's aggregates as text, for MLflow and Prefect."""

import re

import polars as pl

from clintopics.tasks.workspace.run_folder import RunFolder

_MOST_TERMS = 30


def topic_listing(run: RunFolder, model: str) -> str:
    terms = run.read("topic_terms", model).filter(pl.col("rank") <= 10)
    lines = []
    for topic in (
        run.read("topics", model).sort("prevalence", descending=True).iter_rows(named=True)
    ):
        lines.append(
            f"{topic['topic_id']}: {topic['name'] or topic['label']} ({topic['prevalence']:.1%})"
        )
        for kind in ("word", "phrase"):
            listed = terms.filter(topic_id=topic["topic_id"], kind=kind)["term"]
            lines.append(f"    {kind}s: {', '.join(listed)}")
    return "\n".join(lines) + "\n"


def changes(run: RunFolder) -> str:
    """Markdown: the gate's verdict, the drift, and the topics and words that came and went."""
    manifest = run.manifest()
    lines = [f"# Run {run.run_id}: {_plain(manifest.status)}", ""]
    lines += [f"- **{_plain(text)}**" for text in manifest.objections]
    lines += [f"- {_plain(text)}" for text in manifest.remarks]
    if not manifest.parent_run_id:
        return "\n".join([*lines, "It is the first run, so there is nothing to compare it with."])
    lines += [
        "",
        f"## Drift since {manifest.parent_run_id}",
        "",
        "| Measure | Value |",
        "|---|---|",
    ]
    lines += [
        f"| {_plain(name)} | {round(value, 3):,g} |" for name, value in manifest.drift.items()
    ]
    lines += ["", "## Topics that came and went", ""]
    moved = run.scan("topic_lineage").filter(pl.col("status") != "kept").collect()
    lines += [
        f"- {model} {topic_id}, {status}: {_plain(label)}"
        for model, topic_id, status, label in moved["model", "topic_id", "status", "label"].rows()
    ] or ["None."]
    parent = RunFolder(run.path.with_name(manifest.parent_run_id))
    if parent.has("vocabulary"):
        new = run.scan("vocabulary").join(parent.scan("vocabulary"), on="word", how="anti")
        labels = new.filter("shown").sort("word_id").collect()["label"].head(_MOST_TERMS)
        lines += ["", "## Commonest new words", "", _plain(", ".join(labels)) or "None."]
    return "\n".join(lines)


def _plain(text: str) -> str:
    """Users' text is not read as Markdown or HTML."""
    return re.sub(
        r"[\\`*_\[\]<>|&#!~@:]", lambda sign: f"&#{ord(sign[0])};", " ".join(text.split())
    )
