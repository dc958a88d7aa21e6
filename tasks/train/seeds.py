"""Turns the terms of `tpm.seeds` into phrases of the corpus."""

from dataclasses import replace

from clintopics.models.notes import Phrase
from clintopics.models.tpm.anchors import holds, seed_anchors
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.context import RunContext
from clintopics.tasks.phrases.stage import load_extractor, standard_wording
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus

Seeds = dict[str, list[Phrase]]  # by the topic's name


def find_seeds(context: RunContext) -> Seeds:
    """Returns the seeds that the corpus models, and warns of the others.

    A term stands for its standard wording, so "fainted" seeds "syncope". A topic without any
    modelled term is left out until the notes have one.
    """
    settings = context.settings
    if not settings.tpm.seeds:
        return {}
    concepts = Concepts(context.run, settings.clean)
    extractor = load_extractor(settings.phrases)
    train = Corpus(context.run).split("train")
    phrases, _ = train.distinct_phrases()

    seeds: Seeds = {name: [] for name in settings.tpm.seeds}
    owners: dict[Phrase, str] = {}
    for name, terms in settings.tpm.seeds.items():
        for term in terms:
            ids = concepts.word_ids(standard_wording(extractor, term) or term)
            fault = _why_not_modelled(ids, phrases, settings.corpus.min_patients)
            if not fault and owners.setdefault(ids, name) != name:
                fault = f"the topic {owners[ids]!r} has it"
            if fault:
                context.warn(f"The seed {term!r} of the topic {name!r} is left out, as {fault}.")
            else:
                seeds[name].append(ids)

    # "Seizure" gets no phrase if every seizure is febrile, and "febrile seizure" is another's seed.
    numbers = {name: number for number, name in enumerate(seeds)}
    with_phrases = set(seed_anchors(replace(train, seeds=seeds), phrases, numbers).values())
    for name, number in numbers.items():
        if number not in with_phrases:
            context.warn(f"The topic {name!r} is not made until it has a seed of its own in use.")
            del seeds[name]
    return seeds


def _why_not_modelled(term: Phrase, phrases: list[Phrase], min_patients: int) -> str | None:
    if not term or UNKNOWN_ID in term:
        return (
            f"it is misspelt, is a stop word, or is in the training notes of under {min_patients} "
            "patients. `clintopics phrases` shows how it is read"
        )
    if not any(holds(phrase, term) for phrase in phrases):
        return (
            f"its words are one phrase in the training notes of under {min_patients} patients. "
            "Give one of its words, or add it to a lexicon in phrases.lexicons"
        )
    return None
