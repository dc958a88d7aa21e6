"""MeTRNN: a recurrent language model whose predictions are biased by topics and metadata.

Qin et al., "Supervised Topic Compositional Neural Language Model for Clinical Narrative
Understanding", IEEE BigData 2019. This file follows its Section III, and uses its numbers.

The generative story (Section III-B). For each note, with metadata x and words w_1 ... w_T:

    I.   Draw the topic proportions     θ ~ p(θ | x).
    For each word:
    II.  Compute the hidden state       h_t = f(w_{t-1}, h_{t-1}).
    III. Draw the word                  w_t ~ p(w_t | h_t, θ, x).

The likelihood of a note is an integral over θ that cannot be computed (Eq. 5). Training maximises
a lower bound on it, with the help of an approximate posterior q and the note's bag of words w̃:

    log p(w_1 ... w_T | x) ≥ E_q[Σ_t log p(w_t | h_t, θ, x)] - KL(q(θ | w̃, x) ‖ p(θ | x))  (6, 7)

Three networks give the three distributions in that bound, and the loss weighs its two terms:

    Prior           p(θ | x)             Eq. 8
    Recognition     q(θ | w̃, x)          Eq. 9
    Network         p(w_t | h_t, θ, x)   Eq. 10; it also holds the other two
    Network.loss                         Eq. 11

The paper's symbols:

    w_{t-1}, w_t       step.inputs, step.targets
    w̃                  step.bags for a whole note; state.bag for the words read so far
    x                  step.metadata
    θ                  theta
    h_t                hidden
    μ, log σ           LogisticNormal.mean, LogisticNormal.log_sigma
    α, β               hyper.alpha, hyper.beta
    W_wh               Network.embedding, followed by the input weights of Network.cell
    W_hh, b_h          the other weights of Network.cell
    W_hw               Network.hidden_words, or Network.embedding if they are tied
    W_θw, W_mw, b_w    Network.topic_words, Network.metadata_words, Network.bias

Letters in shapes:

    B   notes in a batch                H   size of the hidden state
    T   positions in a window           K   topics; 0 in a model without topics
    N   positions of the B * T that     M   columns of x; 0 in a model without metadata
        are not padding                 R   size of the recognition network's hidden layers
    V   words, with the end token       C   words in the softmax: all V, or a sample in training
    U   distinct words of a batch       S   positions that the pointer may look at

A comment that starts with "Ours" marks an addition to the paper, and names the setting that
controls it. The profile "paper" turns all those settings off, and docs/metrnn.md lists the few
departures that remain. One that starts with "Baselines" marks a switch for the models that the
paper compares with, which are this network with other inputs (see `Wiring`).

The names of the parameters are those in saved models, and the order in which they are created
decides which random numbers each one gets.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.metrnn import softmax
from clintopics.models.metrnn.batches import Step
from clintopics.models.metrnn.pointer import Attention, Pointer, RecentWords

RECOGNITION_UNITS = 128  # R

# The parameters that have a row for each word.
GENERATION_TABLES = ("embedding", "hidden_words", "topic_words", "metadata_words", "bias")
RECOGNITION_TABLE = "recognition.words"

_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class LogisticNormal(NamedTuple):
    """A distribution of topic proportions: θ = softmax(z), where z ~ Normal(μ, diag σ²)."""

    mean: Tensor  # [..., K]: μ
    log_sigma: Tensor  # [..., K]: log σ

    def sample_theta(self) -> Tensor:
        """Draws θ by the reparameterisation trick, so that gradients reach μ and σ."""
        epsilon = torch.randn_like(self.mean)
        return (self.mean + epsilon * self.log_sigma.exp()).softmax(-1)

    def central_theta(self) -> Tensor:
        """Returns θ without noise, which is softmax(μ)."""
        return self.mean.softmax(-1)

    def kl_divergence(self, other: "LogisticNormal") -> Tensor:
        """Returns KL(self ‖ other), which is that of the two normal distributions: [...]."""
        log_ratio = self.log_sigma - other.log_sigma
        distance = (self.mean - other.mean) / other.log_sigma.exp()
        variance_ratio = (2 * log_ratio).exp()
        return ((variance_ratio + distance**2 - 1) / 2 - log_ratio).sum(-1)


class Prior(nn.Module):
    """The prior network p(θ | x), a Laplace approximation of Dirichlet(α):

        μ_k  = log α_k - (1 / K) Σ_i log α_i
        Σ_kk = (1 / α_k) (1 - 2 / K) + (1 / K²) Σ_i 1 / α_i                                    (8)

    All α_k are equal here, which leaves μ_k = 0 and Σ_kk = (1 - 1 / K) / α. The paper says that x
    modulates the prior, but not how. Here a network with one hidden layer adds a shift to μ.
    """

    def __init__(self, metadata: int, topics: int, alpha: float) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(metadata, RECOGNITION_UNITS) * 0.5)
        self.shift = nn.Parameter(torch.zeros(RECOGNITION_UNITS, topics))
        # With one topic Eq. 8 gives no variance at all, so it gets that of two topics.
        variance = max(1 - 1 / topics, 0.5) / alpha
        self.log_sigma = math.log(variance) / 2

    def forward(self, metadata: Tensor) -> LogisticNormal:
        """Returns the prior [B, 1, K] of notes with the metadata [B, M]."""
        shift = torch.tanh(metadata @ self.hidden) @ self.shift  # [B, K]
        mean = shift[:, None]
        return LogisticNormal(mean, torch.full_like(mean, self.log_sigma))


class Recognition(nn.Module):
    """The recognition network q(θ | w̃, x), a logistic normal distribution:

        μ     = W_wμ g(w̃) + W_mμ g(x) + b_μ
        log σ = W_wσ g(w̃) + W_mσ g(x) + b_σ                                                    (9)

    The paper passes w̃ and x through feed-forward networks g, and adds the results. Here they are
    added in the first layer of one network with two hidden layers, and w̃ is divided by the number
    of its words. The last layer holds the W and b of Eq. 9.

    The first layer is linear in w̃, so a running sum gives it for every prefix of a note.
    """

    def __init__(self, words: int, metadata: int, topics: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(words, RECOGNITION_UNITS))
        self.metadata = nn.Parameter(torch.randn(metadata, RECOGNITION_UNITS) * 0.02)
        self.layers = nn.Sequential(
            nn.Linear(RECOGNITION_UNITS, RECOGNITION_UNITS),
            nn.GELU(),
            nn.Linear(RECOGNITION_UNITS, 2 * topics),
        )
        self.bias = nn.Parameter(torch.zeros(RECOGNITION_UNITS))

    def forward(self, sums: Tensor, lengths: Tensor, metadata: Tensor) -> LogisticNormal:
        """Returns the posteriors [B, T, K] of T bags of words for each note.

        A bag is given as the sum of its words' rows of `self.words`, in `sums` [B, T, R], and as
        the number of its words, in `lengths` [B, T] or [T].
        """
        # Baselines: the network that a cRNN takes from ProdLDA has no weights for x.
        metadata = metadata[:, : len(self.metadata)]
        from_words = sums / lengths.clamp_min(1)[..., None]  # [B, T, R]
        from_metadata = (metadata @ self.metadata)[:, None]  # [B, 1, R]
        first_layer = functional.gelu(from_words + from_metadata + self.bias)
        mean, log_sigma = self.layers(first_layer).chunk(2, -1)
        # σ starts at about 1 / e, and is kept where its square neither vanishes nor overflows.
        return LogisticNormal(mean, (log_sigma - 1).clamp(-8, 4))

    def of_whole_notes(self, bags: Tensor, rows: Tensor, metadata: Tensor) -> LogisticNormal:
        """Returns q(θ | w̃_{1:T}, x), one posterior for each note: [B, 1, K].

        `bags` [B, U] counts the notes' words, and `rows` [U, R] are theirs in `self.words`.
        """
        sums = (bags @ rows)[:, None]
        lengths = bags.sum(-1, keepdim=True)
        return self.forward(sums, lengths, metadata)

    def of_prefixes(self, bags: Tensor, rows: Tensor, step: Step) -> LogisticNormal:
        """Returns q(θ | w̃_{1:t-1}, x) for each position t of a window (Section III-D): [B, T, K].

        `bags` [B, U] counts the words of the earlier windows, and `rows` [U, R] is as above.
        """
        in_window = functional.embedding(step.bag_columns[:, :-1], rows)  # [B, T - 1, R]
        before_window = rows.new_zeros(len(bags), RECOGNITION_UNITS)  # [B, R]
        if step.offset > 0:
            before_window = bags @ rows
        sums = torch.cat([before_window[:, None], in_window], 1).cumsum(1)  # [B, T, R]
        lengths = torch.arange(step.offset, step.offset + sums.shape[1], device=sums.device)
        return self.forward(sums, lengths, step.metadata)


class WordTables(NamedTuple):
    """The rows of the per-word parameters that one step uses.

    They are passed to the network, and not read from it, so that training can pass a sample.
    """

    embedding: Tensor  # [C, H]
    topic_words: Tensor  # [C, K]: W_θw
    metadata_words: Tensor  # [C, M]: W_mw
    output: Tensor  # [C, H + K + M]: W_hw, W_θw and W_mw side by side; with a blend, W_hw alone
    bias: Tensor  # [C]: b_w
    recognition: Tensor  # [U, R]: the first layer of the recognition network


class State(NamedTuple):
    """What the network carries from one window of a batch to the next. It has no gradient."""

    hidden: Tensor  # [B, H]: the last h_t
    cell: Tensor  # [B, H]: an LSTM's cell state; zeros for the other cells
    bag: Tensor  # [B, U]: the counts of the words read so far
    recent: RecentWords  # what the pointer may copy


class Output(NamedTuple):
    """What the network computes for one window, up to the softmax over the words."""

    features: Tensor  # [B, T, H + K + M]: h_t, θ and x side by side; with a blend, [B, T, H]
    posterior: LogisticNormal  # [B, T, K], or [B, 1, K] if it is of whole notes
    attention: Attention | None  # the pointer's
    state: State  # for the next window


class Loss(NamedTuple):
    """The loss of one window and its two main terms, each summed over the window's positions."""

    total: Tensor
    negative_log_likelihood: Tensor
    kl_divergence: Tensor


class Network(nn.Module):
    """The generation network p(w_t | h_t, θ, x), with the prior and recognition networks.

        h_t = σ_h(W_wh w_{t-1} + W_hh h_{t-1} + b_h)
        w_t ~ softmax(W_hw h_t + W_θw θ + W_mw x + b_w)                                       (10)

    As in the paper, an LSTM or a GRU may take the place of the first line.
    """

    word_counts: Tensor  # [V]: in the training notes
    prevalence: Tensor  # [K]: the mean θ of the training notes

    def __init__(
        self, words: int, metadata: int, topics: int, hyper: MetrnnHyperparameters
    ) -> None:
        """Creates a network with random weights, for V `words`, M `metadata` and K `topics`."""
        super().__init__()
        self.hyper = hyper
        self.wiring = hyper.wiring()
        context_size = topics + metadata

        # The first line of Eq. 10. Baselines: a cRNN's cell is also fed θ and x (Eq. 2).
        self.embedding = nn.Parameter(torch.empty(words, hyper.hidden).uniform_(-0.1, 0.1))
        input_size = hyper.hidden + context_size if self.wiring.into_cell else hyper.hidden
        self.cell = _CELLS[hyper.cell](input_size, hyper.hidden, batch_first=True)

        # The second line. Ours (`tied`): the embeddings also serve as W_hw. Otherwise W_hw starts
        # from the same random numbers in the opposite order.
        self.hidden_words = None if hyper.tied else nn.Parameter(self.embedding.data.flip(0))
        self.topic_words = nn.Parameter(torch.randn(words, topics) * 0.1)
        self.metadata_words = nn.Parameter(torch.zeros(words, metadata))
        self.bias = nn.Parameter(torch.zeros(words))

        # Ours (`bag_weight`): under the bag-of-words loss, W_θw and W_mw learn rare words by heart,
        # which would harm the predictions. They then only describe the topics and the metadata to
        # a reader, and the logits are W_hw (h_t + [θ, x] blend) + b_w.
        self.blend = None
        if hyper.bag_weight and context_size:
            self.blend = nn.Parameter(torch.zeros(context_size, hyper.hidden))

        # Eq. 9 and 8. Baselines: a cRNN takes ProdLDA's recognition network, and does not train it.
        self.recognition = None
        self.prior = None
        if self.wiring.theta == "learned":
            self.recognition = Recognition(words, metadata, topics)
            self.prior = Prior(metadata, topics, hyper.alpha)
        elif self.wiring.theta == "prodlda":
            self.recognition = Recognition(words, 0, topics).requires_grad_(False)

        # Ours (`pointer`): the model may copy an earlier word of the note.
        self.pointer = None
        if hyper.pointer:
            self.pointer = Pointer(hyper.hidden, hyper.pointer, echo=hyper.echo)

        self.register_buffer("word_counts", torch.zeros(words, dtype=torch.int64))
        self.register_buffer("prevalence", torch.full((topics,), 1 / max(topics, 1)))

    # Eq. 10: from a window of words to their probabilities.

    def forward(
        self,
        step: Step,
        tables: WordTables,
        state: State | None,
        *,
        whole_notes: bool = False,
        theta: Tensor | None = None,
    ) -> Output:
        """Reads one window of a batch, given the `state` that the window before it left.

        By default, θ at each position is inferred from the earlier words alone, so that no word
        helps to predict itself. With `whole_notes` it is inferred from all of a note's words, as in
        the paper's training. A given `theta` [K] is used for every note instead.
        """
        state = self._state_before(step, state)

        # I. The topic proportions. Only training draws them at random.
        posterior = self._posterior(step, tables, state, whole_notes)
        if theta is None:
            sample = self.training and self.prior is not None
            theta = posterior.sample_theta() if sample else posterior.central_theta()
        theta = theta.expand(*step.inputs.shape, -1)  # [B, T, K]
        metadata = step.metadata[:, None].expand(*step.inputs.shape, -1)  # [B, T, M]

        # II. The hidden states.
        embedded = self._dropout(functional.embedding(step.inputs, tables.embedding))  # [B, T, H]
        if self.wiring.into_cell:  # Baselines: Eq. 2
            embedded = torch.cat([embedded, theta, metadata], -1)
        hidden, last_hidden, last_cell = self._run_cell(embedded, state)  # [B, T, H] and [B, H]
        dropped = self._dropout(hidden)

        # III. What the next word depends on. Its logits are features @ output.T + bias.
        if self.blend is None:
            features = torch.cat([dropped, theta, metadata], -1)  # [B, T, H + K + M]
        else:  # Ours (`bag_weight`)
            blended = torch.cat([theta, metadata], -1) @ self.blend
            features = dropped + self._dropout(blended)  # [B, T, H]

        attention = None
        recent = state.recent
        if self.pointer is not None:  # Ours (`pointer`)
            recent = recent.extended(hidden, step.bag_columns)
            attention = self.pointer(dropped, recent)
            recent = recent.last(self.hyper.pointer)

        bag = state.bag.scatter_add(1, step.bag_columns, step.mask)
        return Output(features, posterior, attention, State(last_hidden, last_cell, bag, recent))

    def log_probabilities(self, output: Output, step: Step, tables: WordTables) -> Tensor:
        """Returns log p(w_t | h_t, θ, x) at each position of a window that is not padding: [N]."""
        generated = softmax.log_probabilities(
            step.without_padding(output.features),
            tables.output,
            tables.bias,
            step.without_padding(step.targets),
            training=self.training,
        )
        if output.attention is None:
            return generated
        return output.attention.mix(generated, step)  # Ours (`pointer`)

    # Eq. 11: the loss.

    def loss(
        self, step: Step, tables: WordTables, state: State | None, beta: float, background: Tensor
    ) -> tuple[Loss, State]:
        """Returns the loss of one window, and the state for the next. The loss is -L, where

            L = E_q[Σ_t log p(w_t | h_t, θ, x)] - β KL(q(θ | w̃, x) ‖ p(θ | x))                (11)

        One draw of θ estimates the expectation. The caller raises `beta` as training goes on.
        `background` [C] holds the words' log-frequencies, for the bag-of-words loss.
        """
        # Ours (`prefix_training`): θ comes from the earlier words, as it does in scoring.
        whole_notes = self.prior is not None and not self.hyper.prefix_training
        output = self.forward(step, tables, state, whole_notes=whole_notes)
        negative_log_likelihood = -self.log_likelihood(output, step, tables)
        kl_divergence = self._kl_divergence(output.posterior, step)
        total = negative_log_likelihood + beta * kl_divergence
        if self.hyper.bag_weight:  # Ours
            bag_loss = self._bag_of_words_loss(step, tables, background)
            total = total + self.hyper.bag_weight * bag_loss
        return Loss(total, negative_log_likelihood, kl_divergence), output.state

    def log_likelihood(self, output: Output, step: Step, tables: WordTables) -> Tensor:
        """Returns the first term of Eq. 11, which is the sum of `log_probabilities`."""
        hyper = self.hyper
        plain_softmax = not (hyper.pointer or hyper.samples or hyper.bag_weight)
        if not (plain_softmax and output.features.is_cpu):
            return self.log_probabilities(output, step, tables).sum()

        # The same sum, sooner. x is constant within a note, and so is a θ of the whole note.
        _, posteriors_per_note, topics = output.posterior.mean.shape
        varying = hyper.hidden + topics if posteriors_per_note > 1 else hyper.hidden
        return softmax.summed_log_probabilities(
            output.features, tables.output, tables.bias, step.targets, step.mask, varying=varying
        )

    def _kl_divergence(self, posterior: LogisticNormal, step: Step) -> Tensor:
        """Returns a window's part of the second term of Eq. 11.

        The term counts once for each note, so each position bears 1 / length of it.
        """
        if self.prior is None:  # Baselines: only a learned θ has this term
            return step.mask.new_zeros(())
        divergences = posterior.kl_divergence(self.prior(step.metadata))  # [B, T] or [B, 1]
        shares = step.mask / step.lengths[:, None]  # [B, T]
        return (divergences * shares).sum()

    def _bag_of_words_loss(self, step: Step, tables: WordTables, background: Tensor) -> Tensor:
        """Ours: returns the negative log-likelihood of the window's words under θ and x alone.

            p(w | θ) = Σ_k θ_k softmax(W_θw[:, k] + background)_w
            p(w | x) = softmax(W_mw x + background)_w

        Without this loss the cell and the pointer explain all that they can, θ collapses to its
        prior, and W_θw and W_mw mean nothing to a reader.
        """
        notes = step.positions // step.targets.shape[1]  # [N]: the note of each position
        targets = step.without_padding(step.targets)  # [N]
        loss = step.mask.new_zeros(())
        if self.recognition is not None:
            topics = (tables.topic_words.T + background).softmax(-1)  # [K, C]
            posterior = self.recognition.of_whole_notes(
                step.bags, tables.recognition, step.metadata
            )
            theta = posterior.central_theta()[:, 0].index_select(0, notes)  # [N, K]
            target_in_topics = topics.T.index_select(0, targets)  # [N, K]
            loss = loss - (theta * target_in_topics).sum(-1).log().sum()
        if step.metadata.shape[1]:
            logits = step.metadata @ tables.metadata_words.T + background  # [B, C]
            # This is [notes, targets], by the indexing whose gradient is fast and repeatable.
            flat = logits.log_softmax(-1).flatten()
            loss = loss - flat.index_select(0, notes * len(background) + targets).sum()
        return loss

    # What the steps above stand on.

    def word_tables(
        self, batch_words: Tensor, sampled: Mapping[str, Tensor] | None = None
    ) -> WordTables:
        """Gathers the per-word parameters for a batch whose distinct words are `batch_words` [U].

        Ours (`samples`): a sampled softmax passes the `sampled` rows of each table that it trains.
        """
        weights: Mapping[str, Tensor] = sampled or dict(self.named_parameters())
        output = weights.get("hidden_words", weights["embedding"])
        if self.blend is None:
            output = torch.cat([output, weights["topic_words"], weights["metadata_words"]], 1)

        if sampled and RECOGNITION_TABLE in sampled:
            recognition = sampled[RECOGNITION_TABLE]
        elif self.recognition is not None:
            recognition = self.recognition.words.index_select(0, batch_words)
        else:
            recognition = output.new_zeros(len(batch_words), 0)

        return WordTables(
            embedding=weights["embedding"],
            topic_words=weights["topic_words"],
            metadata_words=weights["metadata_words"],
            output=output,
            bias=weights["bias"],
            recognition=recognition,
        )

    def log_frequencies(self) -> Tensor:
        """Returns the log of each word's share of the training words, with add-one smoothing."""
        counts = self.word_counts + 1
        return (counts / counts.sum()).log()  # [V]

    def _state_before(self, step: Step, state: State | None) -> State:
        """Returns the state that a window starts from, which is all zeros for a batch's first."""
        notes = len(step.inputs)
        if state is None or step.offset == 0:
            zeros = step.bags.new_zeros(notes, self.hyper.hidden)
            recent = RecentWords.none(notes, self.hyper.hidden, zeros.device)
            return State(zeros, zeros, torch.zeros_like(step.bags), recent)
        # The notes are sorted by length, so those that have ended are the last.
        recent = state.recent.of_first_notes(notes)
        return State(state.hidden[:notes], state.cell[:notes], state.bag[:notes], recent)

    def _posterior(
        self, step: Step, tables: WordTables, state: State, whole_notes: bool
    ) -> LogisticNormal:
        if self.recognition is None:  # Baselines: a distribution over no topics
            empty = step.bags.new_zeros(len(step.bags), 1, 0)
            return LogisticNormal(empty, empty)
        if whole_notes:
            return self.recognition.of_whole_notes(step.bags, tables.recognition, step.metadata)
        return self.recognition.of_prefixes(state.bag, tables.recognition, step)

    def _run_cell(self, embedded: Tensor, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """Returns every h_t of a window, and the last hidden and cell states without gradients."""
        last_hidden = state.hidden[None]  # torch wants [layers, B, H]
        last_cell = state.cell[None]
        if isinstance(self.cell, nn.LSTM):
            hidden, (last_hidden, last_cell) = self.cell(embedded, (last_hidden, last_cell))
        else:
            hidden, last_hidden = self.cell(embedded, last_hidden)
        return hidden, last_hidden[0].detach(), last_cell[0].detach()

    def _dropout(self, values: Tensor) -> Tensor:
        """Ours (`dropout`). On a CPU, torch's own takes several times as long to draw its mask."""
        rate = self.hyper.dropout
        if not self.training or not rate:
            return values
        kept = torch.rand_like(values).ge_(rate)  # 1 or 0
        return values * kept.div_(1 - rate)
