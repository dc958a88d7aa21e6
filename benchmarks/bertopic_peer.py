"""Runs BERTopic for topic_quality.py, in an environment of its own.

It has its default UMAP. k-means takes the place of HDBSCAN, as its manual advises for a fixed
number of topics without outliers. A note's topics are its `approximate_distribution`.
"""

import hashlib
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bertopic import BERTopic
from sentence_transformers import SentenceTransformer
from sklearn.cluster import KMeans
from umap import UMAP


def embed(texts: list[str]) -> tuple[np.ndarray, float]:
    """Returns the embeddings, which are kept for the next seed, and the seconds that they took."""
    name = hashlib.sha256("".join(texts).encode()).hexdigest()
    file = Path(tempfile.gettempdir(), f"embeddings-{name}.npz")
    if not file.exists():
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
        started = time.process_time()
        embeddings = model.encode(texts)
        np.savez(file, embeddings=embeddings, seconds=time.process_time() - started)
    kept = np.load(file)
    return kept["embeddings"], float(kept["seconds"])


def main(result: str) -> None:
    texts, documents, sample, topics, vocabulary_size, seed = pickle.load(sys.stdin.buffer)
    embeddings, seconds = embed([texts[note] for note in sample])
    started = time.process_time()
    model = BERTopic(
        language=None,  # which leaves the documents as they are
        umap_model=UMAP(15, n_components=5, min_dist=0, metric="cosine", random_state=seed),
        hdbscan_model=KMeans(topics, random_state=seed),
    )
    model.fit([documents[note] or "w0" for note in sample], embeddings)
    seconds += time.process_time() - started
    theta, _ = model.approximate_distribution([document or "w0" for document in documents])

    words = np.zeros((topics, vocabulary_size))
    ids = [int(word[1:]) for word in model.vectorizer_model.get_feature_names_out()]
    words[:, ids] = model.c_tf_idf_.toarray()
    np.savez(result, theta=theta, words=words, seconds=seconds)


if __name__ == "__main__":
    main(sys.argv[1])
