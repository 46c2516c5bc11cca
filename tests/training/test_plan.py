"""Which rows form each step."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from minbert_hf import Recipe
from minbert_hf.training.plan import Batch, Plan, Stream


def plan_of(budgets, size=50, first=(), fewest_of_first=1, **options):
    streams = [
        Stream(
            name=str(n),
            lengths=np.full(size, 10 * (n + 1)),
            budget=budget,
            goes_first=n in first,
            fewest_rows=1 if n else fewest_of_first,
        )
        for n, budget in enumerate(budgets)
    ]
    return Plan(streams, Recipe(tasks={"t": {"train": "t.csv"}}, **options))


def batches(plan):
    """Each with the number of its stream."""
    passes = [one_pass for step in range(len(plan)) for one_pass in plan.step(step)]
    return [Batch(int(batch.stream.name), batch.rows) for one_pass in passes for batch in one_pass]


@given(
    budgets=st.lists(st.integers(1, 200), min_size=1, max_size=4),
    sampling=st.sampled_from(["annealed", "proportional", "round_robin", "mixed"]),
    batch_size=st.integers(1, 40),
    accumulation=st.integers(1, 3),
    first=st.sets(st.integers(0, 3)),
)
def test_every_stream_gets_its_budget_in_whole_epochs(budgets, sampling, batch_size, accumulation, first):
    plan = plan_of(budgets, first=first, sampling=sampling, batch_size=batch_size, gradient_accumulation=accumulation)
    assert all(plan.step(step) and all(plan.step(step)) for step in range(len(plan)))
    for stream, budget in enumerate(budgets):
        counts = np.bincount(np.concatenate([b.rows for b in batches(plan) if b.stream == stream]), minlength=50)
        assert counts.sum() == budget
        assert counts.max() - counts.min() <= 1
    goes_first = [batch.stream in first for batch in batches(plan)]
    assert goes_first == sorted(goes_first, reverse=True)


def test_round_robin_takes_turns():
    assert [batch.stream for batch in batches(plan_of([4, 2, 3], sampling="round_robin", batch_size=1))] == [
        0,
        1,
        2,
        0,
        1,
        2,
        0,
        2,
        0,
    ]


def test_proportional_interleaves_by_size():
    streams = np.array([batch.stream for batch in batches(plan_of([900, 100], sampling="proportional", batch_size=1))])
    assert streams.reshape(-1, 10).sum(1).tolist() == [1] * 100


def test_annealed_moves_the_small_stream_toward_the_end():
    streams = np.array([batch.stream for batch in batches(plan_of([900, 100], sampling="annealed", batch_size=1))])
    quarters = streams.reshape(4, -1).sum(1)
    assert (np.diff(quarters) > 0).all()
    assert quarters[-1] > 2 * quarters[0] > 0


def test_mixed_puts_every_stream_in_every_step():
    plan = plan_of([600, 200], sampling="mixed", batch_size=8)
    assert {tuple(len(batch.rows) for batch in plan.step(step)[0]) for step in range(len(plan))} == {(6, 2)}


def test_a_token_budget_scales_all_streams_alike():
    assert [len(order) for order in plan_of([300, 100], tokens=2500).orders.values()] == [150, 50]


def test_the_seed_alone_decides_the_order():
    first, again, other = (batches(plan_of([80], seed=seed))[0].rows.tolist() for seed in (1, 1, 2))
    assert first == again != other


@given(
    budgets=st.lists(st.integers(16, 3000), min_size=2, max_size=4),
    sampling=st.sampled_from(["annealed", "proportional", "round_robin", "mixed"]),
    batch_size=st.integers(1, 70),
    goes_first=st.booleans(),
)
def test_a_stream_that_compares_rows_gets_them_in_useful_batches(budgets, sampling, batch_size, goes_first):
    first = [0] if goes_first else []
    plan = plan_of(budgets, first=first, fewest_of_first=16, sampling=sampling, batch_size=batch_size)
    sizes = [len(batch.rows) for batch in batches(plan) if batch.stream == 0]
    assert sum(sizes) == budgets[0]
    assert 16 <= min(sizes) <= max(sizes) < max(batch_size, 16) + 16
