"""The Topical Phrase Model (TPM), written to be read beside its paper.

Yulan He, "Extracting Topical Phrases from Clinical Documents", AAAI 2016.

A note is a sequence of phrases, and a lone word is a phrase of length 1. Each phrase has one
topic. Each topic is an n-gram language model, in which a word's context is the words before it in
its phrase.

The generative story
--------------------
For each topic k, draw a distribution over words for every context u from a Pitman-Yor process:

    G_∅ ~ PYP(a_0, b_0, G_0)            where G_0(w) = 1 / V                            (Eq. 1)
    G_u ~ PYP(a_|u|, b_|u|, G_u')       where u' is u without its first word            (Eq. 2)

For each note d, draw its topic proportions θ_d ~ Dirichlet(α). Then, for each of its phrases:

    draw one topic z ~ Discrete(θ_d);
    draw each word w ~ Discrete(G_u of topic z), where u is the phrase so far.

The probability of a word
-------------------------
The distributions G are integrated out, which leaves a Chinese restaurant process. In each topic,
every context u has a restaurant. A word w that follows u is a customer there, who sits at a table
that serves the dish w. A customer either joins such a table or opens a new one, and a new table
sends a customer of its own to the parent restaurant u'. Given the seating Λ of all customers,

                 c_uw - a t_uw     a t_u. + b
    P_u(w | Λ) = -------------  +  ---------- P_u'(w | Λ)                               (Eq. 3)
                   c_u. + b         c_u. + b

The first term is for joining a table and the second for opening one. The restaurant of the empty
context is the root, and its parent is G_0.

The topic of a phrase
---------------------
With θ integrated out too, the sampler takes a phrase w_1 ... w_L out of the counts and weighs
each topic k by

    (C_dk + α_k)  P_∅(w_1 | Λ_k)  P_(w_1)(w_2 | Λ_k)  ...  P_(w_1 ... w_L-1)(w_L | Λ_k)

The paper, after its Eq. 4, uses only the first word's probability. That is not the conditional of
its model, in which the later words depend on the topic too. docs/tpm.md lists all departures.

Symbols
-------
    paper        code                         meaning
    K            topic_count                  the number of topics
    V            vocabulary_size              the number of words
    d            note                         a document
    z            topics                       the topic of each phrase
    θ            theta                        a note's topic proportions
    α            alpha                        their Dirichlet prior
    C_dk         note_counts                  the phrases of note d that have topic k; the paper
                                              counts their words
    u            context, restaurant          the earlier words of a phrase, and their id
    u'           parent                       the context without its first word
    u w          dish                         the id of the pair (u, w), so that a dish also
                                              names its restaurant
    |u|, n - 1   depth                        the context's length; longer ones count as MAX_DEPTH
    a, b         discount, concentration      one of each for a depth, shared by all topics
    c_uw, t_uw   customers, tables            of a dish, in one topic
    c_u., t_u.   all_customers, all_tables    their sums over a restaurant's dishes
    Λ            seating                      all those counts

Where it is computed
--------------------
`predictive_probability` and `topic_weights` below are the plain forms of the two formulas, and are
too slow for a corpus. Each fast form of Eq. 3 is tested against them:

    restaurants.probability               one word in one topic, to seat it
    weights.draw_word_topic               a lone word in all topics, while it is still seated
    weights.weigh_phrase                  a phrase in all topics
    parallel.probability_after_leaving    one word in one topic, when the counts are frozen
    TorchSampler.probabilities            many words in all topics, on a GPU
    inference.predict                     phrases that training may not have seen, to score them

Read `gibbs.py` next, which is the sweep.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    VocabularyMap,
    read_description,
    write_description,
)
from clintopics.models.notes import Ids, Ints, Notes, Phrase, Reals, spans, starts_of
from clintopics.models.tpm.anchors import anchor_topics
from clintopics.models.tpm.chains import TpmState
from clintopics.models.tpm.counts import MAX_DEPTH, Counts, Extras, Ngrams, Priors
from clintopics.models.tpm.inference import Predictions, draw_topics, infer_proportions, predict
from clintopics.models.tpm.priors import PITMAN_YOR
from clintopics.models.tpm.restaurants import new_seating
from clintopics.models.tpm.training import Trainer


@dataclass
class Restaurant:
    """The seating after one context, in every topic."""

    customers: Reals  # [V, K]: c_uw
    tables: Reals  # [V, K]: t_uw


PlainSeating = dict[Phrase, Restaurant]  # Λ, by context


def predictive_probability(
    seating: PlainSeating, priors: Priors, context: Phrase, word: int
) -> Reals:
    """Computes Eq. 3: the probability of a word after a context, in each of the K topics."""
    if context:
        in_parent = predictive_probability(seating, priors, context[1:], word)  # Eq. 2
    else:
        vocabulary_size = len(seating[()].customers)
        in_parent = np.full(priors.topic_count, 1 / vocabulary_size)  # Eq. 1
    if context not in seating:  # all its counts are 0, which leaves only the parent's term
        return in_parent

    depth = min(len(context), MAX_DEPTH)
    discount = priors.discount[depth]  # a
    concentration = priors.concentration[depth]  # b
    restaurant = seating[context]
    customers = restaurant.customers[word]  # [K]: c_uw
    tables = restaurant.tables[word]  # [K]: t_uw
    all_customers = restaurant.customers.sum(axis=0)  # [K]: c_u.
    all_tables = restaurant.tables.sum(axis=0)  # [K]: t_u.

    joining = (customers - discount * tables) / (all_customers + concentration)
    opening = (discount * all_tables + concentration) / (all_customers + concentration) * in_parent
    return np.asarray(joining + opening)


def topic_weights(
    seating: PlainSeating, priors: Priors, note_counts: Ints, phrase: Phrase
) -> Reals:
    """Computes the weights [K] from which the sampler draws a phrase's topic.

    Neither the seating nor the note's counts [K] may include the phrase itself.
    """
    weights = note_counts + priors.alpha  # C_dk + α_k
    for position, word in enumerate(phrase):
        weights *= predictive_probability(seating, priors, phrase[:position], word)
    return weights


class Tpm:
    """A trained TPM: the seating, the priors, and our `Extras`.

    The baselines LDA and ToPMine are subclasses, which have other priors and other phrases.
    """

    name = "tpm"
    protocol = "completion-of-phrases"

    def __init__(
        self,
        ngrams: Ngrams,
        counts: Counts,
        priors: Priors,
        extras: Extras | None = None,
        **extra_arrays: NDArray[Any],
    ) -> None:
        """Builds the model from a seating. A subclass's `extra_arrays` are saved with it."""
        self.ngrams = ngrams
        self.counts = counts
        self.priors = priors
        self.extras = extras or Extras()
        self.extra_arrays = extra_arrays
        # Eq. 3 of the mean of n seatings is that of their sum, with n times the concentration.
        scaled = replace(priors, concentration=priors.concentration * self.extras.samples)
        self._seating = new_seating(ngrams.tree, counts, scaled)
        self._alpha = priors.alpha * self.extras.alpha_factor

    @property
    def seeded(self) -> dict[str, int]:
        """The number of each topic that a user has seeded, by its name."""
        return self.extras.seeded

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: Any, runtime: Runtime
    ) -> tuple[Self, History]:
        """Trains a model from scratch by Gibbs sampling."""
        return Trainer(cls, PITMAN_YOR, train, valid, hyperparameters, runtime).fit_cold()

    def refit(
        self,
        train: Notes,
        valid: Notes,
        hyperparameters: TpmHyperparameters,
        runtime: Runtime,
        vocabulary_map: VocabularyMap,
    ) -> tuple[Self, History]:
        """Trains a new model that starts from this one.

        Every phrase draws its first topic under this model, so nothing is kept about any note.
        """

        def draw_start(generator: np.random.Generator) -> TpmState:
            phrases, phrase_ids = train.distinct_phrases()
            # A new word was <unk>, which is word 0.
            earlier_ids = vocabulary_map.words.clip(0).tolist()
            earlier_phrases = [tuple(earlier_ids[word] for word in phrase) for phrase in phrases]
            predictions = self._predict(earlier_phrases)
            is_new_word = vocabulary_map.words[np.concatenate(phrases)] < 0
            predictions.probabilities[is_new_word] = 1  # it favours no topic
            log_likelihoods = predictions.phrase_log_probabilities()  # [distinct phrases, K]
            alpha = self.priors.alpha
            topics = draw_topics(
                log_likelihoods, phrase_ids, train.note_starts, alpha, generator, runtime.threads
            )
            return TpmState(topics, self.priors)

        trainer = Trainer(type(self), PITMAN_YOR, train, valid, hyperparameters, runtime)
        new_ids = {earlier: word for word, earlier in enumerate(vocabulary_map.words.tolist())}
        anchors = {
            tuple(new_ids.get(word, -1) for word in phrase): topic
            for phrase, topic in self.extras.anchors.items()
        }
        return trainer.fit_warm(draw_start, vocabulary_map.fresh, anchors, self.seeded)

    def segment(self, notes: Notes) -> Notes:
        """Cuts notes into the phrases that take one topic each. TPM takes them as they come."""
        return notes

    def next_word_probabilities(self, context: Phrase, word: int) -> Reals:
        """Returns Eq. 3 in each of the K topics: the fast form of `predictive_probability`."""
        predictions = self._predict([(*context, word)])
        return np.asarray(predictions.probabilities[-1], np.float64)

    def topic_proportions(self, notes: Notes) -> Reals:
        """Infers θ [notes, K] from the whole of each note."""
        notes = self.segment(notes)
        phrases, phrase_ids = notes.distinct_phrases()
        log_likelihoods = self._log_likelihoods(phrases, self._predict_segments(phrases))
        starts = notes.note_starts[:-1]
        ends = notes.note_starts[1:]
        return infer_proportions(log_likelihoods, phrase_ids, starts, ends, self._alpha)

    def log_probabilities(self, notes: Notes) -> Scored:
        """Scores the second half of each note's phrases, under the θ of the first half."""
        halves = self.segment(notes.halved())
        starts = halves.note_starts[:-1:2].copy()  # [notes]: into the phrases
        middles = halves.note_starts[1::2].copy()
        ends = halves.note_starts[2::2].copy()
        phrases, phrase_ids = halves.distinct_phrases()
        predictions = self._predict_segments(phrases)

        log_likelihoods = self._log_likelihoods(phrases, predictions)
        theta = infer_proportions(log_likelihoods, phrase_ids, starts, middles, self._alpha)

        positions = spans(halves.phrase_starts[middles], halves.phrase_starts[ends])  # of words
        scores = predictions.score_words(theta, phrase_ids, middles, ends, len(positions))
        scored_per_note = halves.phrase_starts[ends] - halves.phrase_starts[middles]
        return Scored(notes.words[positions], scores, starts_of(scored_per_note))

    def word_weights(self) -> Reals:
        """Returns [K, V]: the share of the training words that are word w in topic k."""
        tree = self.ngrams.tree
        by_dish = self._word_customers()  # [dishes, K]
        shape = (tree.vocabulary_size, self.priors.topic_count)
        by_word = sparse.coo_array((by_dish.data, (tree.word[by_dish.row], by_dish.col)), shape)
        counts = by_word.toarray()  # [V, K]: rows of the same word are added up
        return np.asarray(counts.T / counts.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Returns the training phrases of several words, and their counts [K, phrases].

        The model has no event for the end of a phrase. The phrases that end at a dish are those
        that reach it, less those that go on to another word.
        """
        tree = self.ngrams.tree
        reaching = self._word_customers()  # [dishes, K]
        ending = (reaching - _sum_into(reaching, tree.previous)).tocsr()
        ending.data = ending.data.round(6)  # or thirds would leave crumbs
        totals = ending[tree.vocabulary_size :].sum(axis=1)
        dishes = tree.vocabulary_size + np.flatnonzero(totals)
        ngrams = list(self.ngrams.dishes)
        return [ngrams[dish] for dish in dishes], ending[dishes].toarray().T

    def metadata_weights(self) -> None:
        """Returns None, since the model does not see metadata."""

    def plain_seating(self) -> PlainSeating:
        """Returns the seating as `predictive_probability` reads it. It suits small models only."""
        shape = (self.ngrams.tree.vocabulary_size, self.priors.topic_count)
        seating = {}
        for context in self.ngrams.restaurants:
            seating[context] = Restaurant(customers=np.zeros(shape), tables=np.zeros(shape))
        ngrams = list(self.ngrams.dishes)
        customers = self.counts.customers / self.extras.samples
        tables = self.counts.tables / self.extras.samples
        for row, topic in enumerate(self.counts.topic):
            ngram = ngrams[self.counts.node[row]]
            restaurant = seating[ngram[:-1]]
            restaurant.customers[ngram[-1], topic] = customers[row]
            restaurant.tables[ngram[-1], topic] = tables[row]
        return seating

    def save(self, folder: Path) -> None:
        """Writes the priors to model.json, and the n-grams and counts to weights.safetensors."""
        priors = {name: values.tolist() for name, values in self.priors.to_arrays().items()}
        extras = vars(self.extras) | {"anchors": list(self.extras.anchors.items())}
        write_description(folder, {"model": self.name, **priors, "extras": extras})
        arrays = {
            "previous": self.ngrams.tree.previous,
            "word": self.ngrams.tree.word,
            **self.counts.to_arrays(),
            **self.extra_arrays,
        }
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        """Reads a model that `save` wrote."""
        description = read_description(folder)
        priors = Priors.from_arrays(description)
        saved = description.get("extras", {})  # which the first release did not have
        anchors = {tuple(phrase): topic for phrase, topic in saved.get("anchors", [])}
        extras = Extras(**saved | {"anchors": anchors})
        arrays = load_file(folder / "weights.safetensors")
        ngrams = Ngrams.from_links(arrays.pop("previous"), arrays.pop("word"))
        counts = Counts.from_arrays(arrays)
        extra_arrays = {name: arrays[name] for name in arrays if name not in counts.to_arrays()}
        return cls(ngrams, counts, priors, extras, **extra_arrays)

    def _log_likelihoods(self, phrases: Sequence[Phrase], predictions: Predictions) -> Reals:
        """Returns [phrases, K] for inferring θ, in which an anchor counts for its topic alone."""
        log_likelihoods = predictions.phrase_log_probabilities()
        topics = anchor_topics(self.extras.anchors, phrases)[:, None]
        is_ruled_out = (topics >= 0) & (topics != np.arange(self.priors.topic_count))
        return np.where(is_ruled_out, -np.inf, log_likelihoods)

    def _predict(self, phrases: Sequence[Phrase]) -> Predictions:
        """Computes the probability of each word of the phrases, in every topic."""
        return predict(self._seating, self.ngrams, phrases, self.priors.topic_count)

    def _predict_segments(self, phrases: Sequence[Phrase]) -> Predictions:
        """Predicts the phrases that `segment` cut. LDA overrides this to look up its units."""
        return self._predict(phrases)

    def _word_customers(self) -> sparse.coo_array:
        """Counts [dishes, K] the customers that are words of the corpus, not sent by a table."""
        counts = self.counts
        shape = (len(self.ngrams.dishes), self.priors.topic_count)
        indices = (counts.node, counts.topic)
        customers = sparse.coo_array((counts.customers / self.extras.samples, indices), shape)
        tables = sparse.coo_array((counts.tables / self.extras.samples, indices), shape)
        return (customers - _sum_into(tables, self.ngrams.tree.parent)).tocoo()


def _sum_into(values: sparse.coo_array, links: Ids) -> sparse.coo_array:
    """Moves each dish's row of `values` to the dish that it links to. A link of -1 drops it."""
    rows = links[values.row]
    linked = rows >= 0
    return sparse.coo_array((values.data[linked], (rows[linked], values.col[linked])), values.shape)
