"""Runs MALLET on our words. Install it with `micromamba create -p DIR -c conda-forge mallet`."""

import subprocess
from pathlib import Path

from corpora import word_lists

from clintopics.models.notes import Notes

_LETTERS = str.maketrans("0123456789", "bcdfghklmn")  # MALLET drops digits, and short words


class Mallet:
    """An installation of MALLET, and a folder that holds one corpus in its formats."""

    def __init__(self, home: Path, folder: Path, notes: Notes) -> None:
        """Imports the notes into the files `words` and `bigrams` of `folder`."""
        self._home = home
        self._folder = folder
        lines = (" ".join(f"ww{w}" for w in words) for words in word_lists(notes) if words)
        (folder / "notes").write_text(
            "".join(f"n x {line.translate(_LETTERS)}\n" for line in lines)
        )
        for output, kind in (("words", "--keep-sequence"), ("bigrams", "--keep-sequence-bigrams")):
            self.run("classify.tui.Csv2Vectors", f"--input notes --output {output} {kind}")

    def run(self, program: str, options: str) -> str:
        """Runs one of MALLET's programs in the folder, and returns what it printed."""
        java = [
            self._home / "bin/java",
            "-cp",
            f"{self._home}/class:{self._home}/lib/mallet-deps.jar",
        ]
        command = [*java, f"cc.mallet.{program}", *options.split()]
        return subprocess.check_output(
            command, cwd=self._folder, text=True, stderr=subprocess.STDOUT
        )
