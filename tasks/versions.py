"""The versions of the text stages' behaviour.

A version is part of a stage's cache key. When it changes, the stage reads every note again and the
models start cold. Change a version whenever the stage can give another result for the same note
and settings, and leave it alone otherwise. tests/test_versions.py fails until you do.

Any text will do as a new version. Some are hashes because release 61ebb82 hashed its source files.
"""

# The readers of the input. Besides the cache of files, it tells the check of the input that old
# notes may have another text because a reader was corrected.
READING = "2"

# Placeholders, words and stems.
CLEAN: tuple[str, ...] = ("2",)

# The built-in stop lists. Phrase extraction reads them too, so change PHRASES with them.
STOP_LISTS = {
    "english": "99aa6a4e9ed21e92108f12682b0844c1ccef7cd8f41afd179443941c3ddff3da",
    "clinical": "e13235d5b550a71b70b0d41fd4577f44b54b06f0101b4d18402a9394b73eada0",
}

# The code of phrase extraction, and the placeholders that it skips.
PHRASES = "3"

# The built-in lexicon and rules in tasks/phrases/data.
LEXICON = "2"

# The corpus stage: boilerplate, terms and the vocabulary. Its first version is empty.
CORPUS: tuple[str, ...] = ()
