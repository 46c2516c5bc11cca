"""Few recipes that together hold every pair of training features.

A new feature gets an entry in `FEATURES`, and one in `is_valid` if it rules out another.
"""

import random
from itertools import combinations

from support import tickets, tiny

OBJECTIVES = ("cosent", "ranking", "simcse", "mlm")
SAMPLINGS = ("proportional", "annealed", "round_robin", "mixed")
FEATURES = {
    **{loss: [f"objectives.{loss}={{loss: {loss}, rows: 40}}"] for loss in OBJECTIVES},
    "teacher": ["distillation={teacher: TEACHER, tasks: [sentiment, similarity]}"],
    "frozen": ["freeze=encoder"],
    "gradual": ["gradual_freeze=0.5"],
    "swapped": ["tasks.paraphrase.swap_pairs=true", "tasks.similarity.swap_pairs=true"],
    "pcgrad": ["optimizer.pcgrad=true"],
    "accumulation": ["gradient_accumulation=2"],
    "split": ["tokens_at_once=64"],
    "shared": [f"tasks.{task}={{train: HOME/shared.csv, dev: null}}" for task in ("sentiment", "animal")],
    "tags_and_spans": ["max_length=24", *(f"tasks.{task}.train=HOME/tickets.jsonl" for task in ("topics", "things"))],
}


def is_valid(case):
    lacks_encoder = "frozen" in case and not case.isdisjoint(OBJECTIVES)
    lacks_second_task = "pcgrad" in case and case.isdisjoint({"mixed", "accumulation"})
    return not lacks_encoder and not lacks_second_task


def pairs_in(case):
    """Of features that are on, and of one that is on with one that is off."""
    absent = FEATURES.keys() - case
    return {*combinations(sorted(case), 2), *((feature, f"no {other}") for feature in case for other in absent)}


def covering_cases():
    """Few cases that together hold every pair that any valid case holds."""
    subsets = [subset for size in range(len(FEATURES) + 1) for subset in combinations(FEATURES, size)]
    cases = [{sampling, *subset} for sampling in SAMPLINGS for subset in subsets]
    candidates = [(case, pairs_in(case)) for case in cases if is_valid(case)]
    random.Random(0).shuffle(candidates)
    uncovered, chosen = set().union(*(pairs for _, pairs in candidates)), []
    while uncovered:
        case, pairs = max(candidates, key=lambda candidate: len(candidate[1] & uncovered))
        chosen.append(sorted(case))
        uncovered -= pairs
    return chosen


CASES = covering_cases()


def overrides_for(case, teacher, home):
    """Those of the tiny recipe. The files that they name are written to `home`."""
    rows = [[text, mood, "cat" in text] for text, mood in tiny.corpus(60, seed=8)["sentiment"][1:]]
    tiny.write_csv(home / "shared.csv", [["text", "sentiment", "animal"], *rows])
    tickets.write_lines(home / "tickets.jsonl", tickets.with_gaps(tickets.rows(40, seed=3, most_words=30)))
    chosen = [override for feature in case for override in FEATURES.get(feature, [f"sampling={feature}"])]
    return [one.replace("TEACHER", str(teacher)).replace("HOME", str(home)) for one in chosen]
