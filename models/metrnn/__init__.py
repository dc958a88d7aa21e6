"""MeTRNN, a recurrent language model with topics and metadata, and its recurrent baselines.

Read `model.py` first, beside the paper. `estimator.py` gives the network the interface that every
model has. The other modules train it, and make training fast.
"""
