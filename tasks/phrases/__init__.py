"""Finds medical phrases in the notes and writes the table `mentions`.

Start with extractor.py, which lists the steps in their order. These words have one meaning each:

    term      here always a lexicon term: a wording that a lexicon lists, such as "SOB"
    key       a term or token reduced to the form in which it is compared
    concept   what a term stands for: a name, an id and a group
    group     the kind of a concept, such as disorder, drug or anatomy
    match     a place in a note where a concept was found
    mention   a match with the side, site, qualifiers and dose around it
    phrase    a mention's normalised wording, such as "cellulitis of right foot"
    segment   a sentence or list item, which no mention crosses
    section   the part of a note under a heading, such as `medications`
    context   negated, uncertain, hypothetical, historical, or about a relative
    cue       words that signal a context ("denies"), or the sense of an abbreviation
"""
