"""Photographs and text."""

from pathlib import Path

from tokenizers import Tokenizer

from bench.samples import photograph as photograph
from bench.sources import from_hub

REPOSITORY = Path(__file__).parents[2]


def tokenizer(repository):
    definition = Tokenizer.from_file(str(from_hub(repository, "tokenizer.json")))
    definition.padding = definition.truncation = None
    return definition.compile()
