"""Declares a setting together with its role: what it affects, and how it must be handled.

Cache keys, what a run keeps for scoring, what a grid may vary and what is masked are all derived
from these declarations, by tasks/config/options.py.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from pydantic import Field


class Affects(Flag):
    """What comes out differently when a setting changes."""

    NOTHING = 0  # only where, when and how fast the work is done
    SOURCE = auto()  # where the input lies and how it is packed; says nothing of other files
    RECORDS = auto()  # how a record becomes a note
    CLEAN = auto()  # a note's words; a change cleans every note again and starts cold
    PHRASES = auto()  # a note's mentions; a change tags every note again and starts cold
    TERMS = auto()  # which words and mentions are left out or marked; a change starts cold
    CORPUS = auto()  # the splits, the vocabulary or the metadata's encoding
    TRAIN = auto()  # the models' weights
    EVALUATE = auto()  # their scores and lists of terms
    PUBLISH = auto()  # which tables are published, and whether the run becomes current
    ROUNDING = auto()  # the hardware: a run repeats exactly only on the same

    TEXT = RECORDS | CLEAN | PHRASES | TERMS | CORPUS  # all that turns a record into model input


@dataclass(frozen=True)
class Role:
    """How a setting must be treated."""

    affects: Affects
    private: bool = False  # it may name a patient, so no manifest, error or server gets its value
    path: bool = False  # it names files, which a settings file gives relative to its own folder


def setting(
    default: Any,
    description: str,
    *,
    affects: Affects,
    private: bool = False,
    path: bool = False,
    **bounds: Any,
) -> Any:
    """Returns a pydantic field that carries its role. `bounds` are pydantic's, such as `ge=1`."""
    field = Field(default, description=description, **bounds)
    field.metadata.append(Role(affects, private, path))
    return field
