"""Describes a run in text, for MLflow and Prefect. It uses aggregates alone."""

import re

import polars as pl

from clintopics.tasks.topic_choices import as_shown, read_topics
from clintopics.tasks.workspace.run_folder import RunFolder

_TERMS_OF_A_TOPIC = 10
_TOPICS_IN_A_DESCRIPTION = 10
_NEW_WORDS = 30
_MARKUP = re.compile(r"[\\`*_\[\]<>|&#!~@:]")


def list_topics(run: RunFolder, model: str) -> str:
    """Returns a model's topics with their top words and phrases, the most prevalent first."""
    terms = run.read("topic_terms", model).filter(pl.col("rank") <= _TERMS_OF_A_TOPIC)
    topics = as_shown(read_topics(run, model))
    lines = []
    for topic in topics.iter_rows(named=True):
        title = topic["name"] or topic["label"]
        lines.append(f"{topic['topic_id']}: {title} ({topic['prevalence']:.1%})")
        for kind in ("word", "phrase"):
            listed = terms.filter(topic_id=topic["topic_id"], kind=kind)["term"]
            lines.append(f"    {kind}s: {', '.join(listed)}")
    return "\n".join(lines) + "\n"


def describe_run(run: RunFolder) -> str:
    """Returns Markdown: what the gate found, and the top topics of the first model with any."""
    manifest = run.manifest()
    status = manifest.status.replace("_", " ").capitalize()
    paragraphs = [f"**{status}.** {manifest.counts['notes']:,} notes."]
    paragraphs += [f"**{escape(text)}**" for text in manifest.objections]
    with_topics = [name for name, summary in manifest.models.items() if summary.topics]
    paragraphs += [describe_model(run, name) for name in with_topics[:1]]
    paragraphs += map(escape, manifest.remarks)
    return "\n\n".join(paragraphs)


def describe_model(run: RunFolder, model: str) -> str:
    """Returns Markdown: the model's most prevalent topics."""
    topics = as_shown(read_topics(run, model))
    if topics.is_empty():
        return f"{model} has no topics to show."
    lines = [f"The commonest of {model}'s {len(topics)} topics:", ""]
    for topic in topics.head(_TOPICS_IN_A_DESCRIPTION).iter_rows(named=True):
        title = escape(topic["name"] or topic["label"])
        lines.append(f"- {title} (topic {topic['topic_id']}, {topic['prevalence']:.1%})")
    return "\n".join(lines)


def metric_rows(run: RunFolder) -> list[dict[str, str | float | None]]:
    """Returns a table with a row for each metric, and a column for each model."""
    models = run.manifest().models
    names = dict.fromkeys(name for summary in models.values() for name in summary.metrics)
    rows = []
    for name in names:
        row: dict[str, str | float | None] = {"metric": name}
        for model, summary in models.items():
            row[model] = round(summary.metrics[name], 3) if name in summary.metrics else None
        rows.append(row)
    return rows


def describe_changes(run: RunFolder) -> str:
    """Returns Markdown: the gate's verdict, the drift, and the topics and words that changed."""
    manifest = run.manifest()
    lines = [f"# Run {run.run_id}: {escape(manifest.status)}", ""]
    lines += [f"- **{escape(text)}**" for text in manifest.objections]
    lines += [f"- {escape(text)}" for text in manifest.remarks]
    if not manifest.parent_run_id:
        lines.append("It is the first run, so there is nothing to compare it with.")
        return "\n".join(lines)

    lines += ["", f"## Drift since {manifest.parent_run_id}", ""]
    lines += ["| Measure | Value |", "|---|---|"]
    for name, value in manifest.drift.items():
        lines.append(f"| {escape(name)} | {round(value, 3):,.10g} |")

    lines += ["", "## Topics that came and went", ""]
    changed = run.scan("topic_lineage").filter(pl.col("status") != "kept").collect()
    for model, topic_id, status, label in changed["model", "topic_id", "status", "label"].rows():
        lines.append(f"- {model} {topic_id}, {status}: {escape(label)}")
    if changed.is_empty():
        lines.append("None.")

    parent = RunFolder(run.path.with_name(manifest.parent_run_id))
    if parent.has("vocabulary"):  # it may have been pruned or purged
        new = run.scan("vocabulary").join(parent.scan("vocabulary"), on="word", how="anti")
        labels = new.filter("shown").sort("word_id").collect()["label"].head(_NEW_WORDS)
        lines += ["", "## Commonest new words", "", escape(", ".join(labels)) or "None."]
    return "\n".join(lines)


def escape(text: str) -> str:
    """Keeps users' text from being read as Markdown or HTML."""
    return _MARKUP.sub(lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))
