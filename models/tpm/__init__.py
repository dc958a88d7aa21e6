"""The Topical Phrase Model. Read `model.py` first, and then `gibbs.py`; the rest is speed."""
