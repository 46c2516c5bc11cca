"""One tiny table with a task of each kind. Each can be learnt from single words."""

import json
import random

import pytest
import yaml

from support import tiny

ANIMALS, PLACES = ("cat", "dog", "bird"), ("road", "hill", "town")
FILLERS = [noun for noun in tiny.NOUNS if noun not in ANIMALS + PLACES]
TASKS = ["mood", "size", "topics", "things"]
TEXTS = [
    "lovely cat film",
    "  dull  dog hill town ",
    "okay",
    "great café e\u0301 👩‍👩‍👧 bird, road",
    "book " * 90 + "cat",
]


def rows(count, seed, most_words=8):
    generator = random.Random(seed)
    table = []
    for number in range(count):
        mood = list(tiny.MOODS)[number % 3]
        text, spans = generator.choice(tiny.MOODS[mood]), []
        for _ in range(generator.randint(3, most_words)):
            label, words = generator.choice([("animal", ANIMALS), ("place", PLACES), (None, FILLERS), (None, FILLERS)])
            phrase = generator.choice(words)
            if label:
                spans.append({"start": len(text) + 1, "end": len(text) + 1 + len(phrase), "label": label})
            text += f" {phrase}"
        topics = sorted({span["label"] for span in spans})
        table.append({"text": text, "mood": mood, "size": len(spans) / 2, "topics": topics, "things": spans})
    return table


def write_lines(path, table):
    path.write_text("".join(json.dumps(row) + "\n" for row in table), encoding="utf-8")
    return path


def with_gaps(table):
    """Each task lacks the label of some rows."""
    return [
        {key: None if key == (TASKS * 2 + [""])[n % 9] else value for key, value in row.items()}
        for n, row in enumerate(table)
    ]


def save_recipe(folder, backbone, count=48, **fields):
    write_lines(folder / "tickets.jsonl", rows(count, seed=1))
    write_lines(folder / "tickets-dev.jsonl", rows(30, seed=2))
    recipe = {"backbone": str(backbone), "train": "tickets.jsonl", "dev": "tickets-dev.jsonl", "tasks": TASKS}
    recipe |= {"epochs": 1, "batch_size": 8, "precision": "fp32", "evaluation": {"times": 2}, **fields}
    path = folder / "tickets.yaml"
    path.write_text(yaml.safe_dump(recipe, sort_keys=False))
    return path


def entities(answer):
    return [(span["start"], span["end"], span["label"]) for span in answer["spans"]]


def rounded(value):
    """Answers, to be compared without their last digits."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value
