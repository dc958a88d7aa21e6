"""The versions of the text stages' behaviour.

A version is part of a stage's cache key. When it changes, the stage reads every note again and the
models start cold. Change a version whenever the stage can give another result for the same note
and settings, and leave it alone otherwise. tests/test_versions.py fails until you do.

Any text will do as a new version, such as "2". The first versions are hashes because release
61ebb82 hashed its source files, and its workspaces continue warm only while these match.
"""

# The readers of the input. It is in no cache key: it tells the check of the input that old notes
# may have another text because a reader was corrected.
READING = "2"

# Placeholders, words and stems.
CLEAN: tuple[str, ...] = (
    "8d47682cdab2e57a221bde5c6958d6a0986adfeb16ac7b8a6e610c82cf9c8d3d",
    "e2c3d8fc5579fe86d5b72de1a431baecbdd15c6af7c9ec1a1cfc42e6f82228b1",
    "17d6b2753801d0ce76e92ea29b917ddea82a8731a3a1da676e1d1508c24469c9",
    "df6d23e68dfa8adaef875c4b42f024f28885179cadf82b2a448d2fef89a28bc4",
    "375548ee24338882b4f4b92c05a71b3fbd1f4d9d35f503aeb3d2ef3395365c73",
)

# The built-in stop lists.
STOP_LISTS = {
    "english": "99aa6a4e9ed21e92108f12682b0844c1ccef7cd8f41afd179443941c3ddff3da",
    "clinical": "e13235d5b550a71b70b0d41fd4577f44b54b06f0101b4d18402a9394b73eada0",
}

# The code of phrase extraction, and the placeholders that it skips.
PHRASES = "7155d008aba3962f"

# The built-in lexicon and rules in tasks/phrases/data.
LEXICON = "717683dbcfbeb064"

# The corpus stage: boilerplate, terms and the vocabulary. Its first version is empty.
CORPUS: tuple[str, ...] = ()
