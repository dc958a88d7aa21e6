"""Count-based topic models, sampled by compiled loops."""
