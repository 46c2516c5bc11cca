import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minbert_hf import Recipe
from minbert_hf.data.plan import Plan, Supply, deal


def plan_of(budgets, size=50, first=(), **options):
    supplies = [Supply(f"s{n}", np.full(size, 10 * (n + 1)), budget, n in first) for n, budget in enumerate(budgets)]
    return Plan(supplies, Recipe(tasks={"t": {"train": "t.csv"}}, **options))


def batches(plan):
    return [batch for step in range(len(plan)) for one_pass in plan.step(step) for batch in one_pass]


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
    assert [len(order) for order in plan_of([300, 100], tokens=2500).orders] == [150, 50]


def test_the_seed_alone_decides_the_order():
    first, again, other = (plan_of([80], seed=seed).orders[0].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("processes", [2, 3, 8])
def test_rows_are_dealt_by_tokens(processes):
    costs, loads = np.random.default_rng(0).integers(5, 60, size=64), np.zeros(processes)
    owners = deal(costs, loads)
    assert np.bincount(owners, costs).tolist() == loads.tolist()
    assert loads.max() - loads.min() < 10


@given(
    budgets=st.lists(st.integers(16, 3000), min_size=2, max_size=4),
    sampling=st.sampled_from(["annealed", "proportional", "round_robin", "mixed"]),
    batch_size=st.integers(1, 70),
    goes_first=st.booleans(),
)
def test_a_stream_that_compares_rows_gets_them_in_useful_batches(budgets, sampling, batch_size, goes_first):
    supplies = [Supply(f"s{n}", np.full(50, 10), budget) for n, budget in enumerate(budgets)]
    supplies[0] = Supply("compared", np.full(50, 10), budgets[0], goes_first, fewest_rows=16)
    plan = Plan(supplies, Recipe(tasks={"t": {"train": "t.csv"}}, sampling=sampling, batch_size=batch_size))
    sizes = [len(batch.rows) for batch in batches(plan) if batch.stream == 0]
    assert sum(sizes) == budgets[0]
    assert 16 <= min(sizes) <= max(sizes) < max(batch_size, 16) + 16
