"""Statistics of fitted topics: coherence, ranking, matching and regression."""
