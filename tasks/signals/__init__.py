"""The stage `signals`: finds what the notes have more of than expected."""
