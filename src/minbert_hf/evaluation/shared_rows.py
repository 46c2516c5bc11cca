"""Tasks that are scored on the same texts share the encoder's pass over them."""

from collections.abc import Callable, Mapping

import numpy as np

from minbert_hf.data.examples import Examples
from minbert_hf.model.texts import Row


def sharing_rows(examples: Mapping[str, Examples]) -> list[dict[str, Examples]]:
    """The `examples` by task, in groups. A task joins the first group that has most of its rows."""
    groups: list[tuple[set[Row], dict[str, Examples]]] = []
    for name, own in examples.items():
        for rows, members in groups:
            if 2 * sum(row in rows for row in own.rows) > len(own):
                rows.update(own.rows)
                members[name] = own
                break
        else:
            groups.append((set(own.rows), {name: own}))
    return [members for _, members in groups]


def logits_by_task(
    examples: Mapping[str, Examples], compute: Callable[[list[Row]], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The logits of each task for its own `examples`. `compute` is called once, and gives every task's for all rows."""
    if len(examples) == 1:
        (only,) = examples.values()
        return dict(compute(list(only.rows)))
    rows = list(dict.fromkeys(row for own in examples.values() for row in own.rows))
    index_of = {row: index for index, row in enumerate(rows)}
    logits = compute(rows)
    return {name: logits[name][[index_of[row] for row in own.rows]] for name, own in examples.items()}
