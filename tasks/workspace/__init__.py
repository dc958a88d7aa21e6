"""The files that a workspace holds, and how to read and write them safely."""
