"""Turns the terms of `tpm.seeds` into phrases of the corpus."""

from clintopics.models.notes import Phrase
from clintopics.models.tpm.anchors import holds
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.context import RunContext
from clintopics.tasks.phrases.stage import load_extractor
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
    phrases, _ = Corpus(context.run).split("train").distinct_phrases()

    def standard_wording(term: str) -> str:
        mentions = extractor.extract(term, term).mentions if extractor else []
        is_whole = len(mentions) == 1 and mentions[0]["text"] == term.strip()
        return str(mentions[0]["phrase"]) if is_whole else term

    seeds: Seeds = {}
    taken: set[Phrase] = set()
    for name, terms in settings.tpm.seeds.items():
        for term in terms:
            ids = concepts.word_ids(standard_wording(term))
            is_modelled = ids and UNKNOWN_ID not in ids and any(holds(one, ids) for one in phrases)
            if not is_modelled:
                context.warn(
                    f"The seed {term!r} of the topic {name!r} is left out, as the training notes "
                    f"of fewer than {settings.corpus.min_patients} patients have it. Check its "
                    "spelling with `clintopics phrases`."
                )
            elif ids not in taken:
                seeds.setdefault(name, []).append(ids)
                taken.add(ids)
            elif ids not in seeds.get(name, []):
                context.warn(f"The seed {term!r} of {name!r} is left out, as another topic has it.")
    return seeds
