"""The production planner, under a seeded simulation."""

import itertools
import random
from statistics import mean

import pytest

from coordinatord.landing.planner import PATIENCE, Planner
from coordinatord.landing.planner.terms import Job, Link, Purpose, Verdict

from support.simulation import Night, Simulation

RED, GREEN = Verdict("tests"), Verdict()


def stream(chance, count, rate):
    return list(itertools.accumulate(chance.expovariate(rate) for _ in range(count)))


def random_night(seed, **more):
    chance = random.Random(seed)
    count = chance.randint(1, 40)
    arrivals = [0] * count if seed % 2 else stream(chance, count, chance.choice([0.3, 1, 3]))
    everyone = range(1, count + 1)
    return Night(
        arrivals,
        bad={each for each in everyone if chance.random() < 0.15},
        clashes=[sorted(chance.sample(everyone, 2))] if count > 1 else [],
        slots=chance.randint(1, 4),
        outside_pushes=[chance.uniform(0, 20) for _ in range(chance.randint(0, 3))],
        checks=[chance.uniform(0, 20) for _ in range(2)],
        waits_for={each: each - chance.randint(1, 3) for each in everyone if chance.random() < 0.1},
        seed=seed,
        **more,
    )


def assert_just(night):
    """Everything is decided, the target is green, and only the guilty were rejected."""
    done = Simulation(night).run()
    assert sorted([*done.landed, *done.rejected]) == list(range(1, len(night.arrivals) + 1))
    assert done.is_good(done.tip)
    assert all(not done.is_good((*done.tip, each)) for each in done.rejected)
    assert len(done.answered) == len(night.checks)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_bursts_and_streams_land_the_good_and_reject_the_bad(first):
    for seed in range(first, first + 100):
        assert_just(random_night(seed))


def test_a_red_target_blames_nobody_and_its_fix_gets_through():
    for seed in range(100):
        night = random_night(seed)
        night.arrivals.append(max(night.arrivals) + seed % 30)
        night.red_until_fix = len(night.arrivals)
        assert_just(night)


def test_an_outage_of_the_gate_blames_nobody():
    for seed in range(100):
        assert_just(random_night(seed, outage=(seed % 7, seed % 7 + 1 + seed % 40)))


def test_flakes_land_nothing_bad_and_seldom_reject_the_good():
    wronged = good = 0
    for seed in range(100):
        night = random_night(seed, flake_rate=0.1)
        done = Simulation(night).run()
        assert len(done.landed) + len(done.rejected) == len(night.arrivals)
        assert done.is_good(done.tip)
        wronged += sum(done.is_good((*done.tip, each)) for each in done.rejected)
        good += len(done.landed)
    assert wronged / good < 0.1 * 0.1 * 1.5


def test_the_first_of_a_clashing_pair_is_the_one_that_lands():
    for pair in itertools.combinations(range(1, 9), 2):
        assert list(Simulation(Night([0] * 8, clashes=[pair])).run().rejected) == [pair[1]]


def test_neither_a_suspect_nor_a_check_starves_under_endless_load():
    night = Night([n / 4 for n in range(600)], bad={3}, checks=[1])
    done = Simulation(night).run()
    assert done.rejected[3] < PATIENCE + 10
    assert done.answered[-1001] < PATIENCE + 10


def test_two_bad_branches_of_sixteen_cost_the_good_under_five_runs_of_waiting():
    def mean_wait(slots):
        pairs = itertools.combinations(range(1, 17), 2)
        nights = (Simulation(Night([0] * 16, set(pair), slots=slots)).run() for pair in pairs)
        return mean(mean(done.waits(done.landed)) for done in nights)

    assert mean_wait(1) < 4.7
    assert mean_wait(2) < 3.5


def test_a_red_batch_gives_way_once_and_is_then_searched_without_being_gated_again():
    done = Simulation(Night([0] * 8 + [1.5] * 8, bad={4}, push_time=0)).run()
    assert list(done.landed)[:7] == [5, 6, 7, 8, 1, 2, 3]
    assert (done.landed[5], done.landed[1], done.landed[3]) == (2, 3, 4)


def test_a_postponed_batch_is_gated_though_its_last_cannot_be_built():
    planner, chain = Planner(1), [Link(n, f"c{n}", RED if n == 4 else None) for n in range(1, 9)]
    for link in chain:
        planner.add(link.submission)
    assert planner.plan(chain).again
    planner.landed(chain[4:])
    assert planner.plan(chain[:3]).jobs == [Job(Purpose.PREFIX, "c3")]


def test_a_red_target_is_found_without_gating_every_batch_of_a_long_queue():
    done = Simulation(Night([0] * 120, outage=(0, 100)))
    found = []
    done.at(16, lambda: found.append(done.planner.red_gate))
    done.run()
    assert found == ["tests"]


def test_a_rerun_gives_way_to_a_new_arrival():
    done = Simulation(Night([0, 0, 2.5], bad={2}, push_time=0)).run()
    assert done.landed[3] <= 4


def test_prefixes_lengthen_with_success_and_with_cheap_gates_and_shorten_with_failure():
    usual, lucky, unlucky = Planner(1), Planner(1), Planner(1)
    lucky.landed([Link(n, "") for n in range(50)])
    for n in range(1, 6):
        unlucky.add(n)
        assert unlucky.plan([Link(n, "", RED)]).culprit
    assert unlucky.stride < usual.stride < lucky.stride
    assert Planner(1, gate_seconds=0.01).stride > usual.stride


def test_red_cancels_longer_prefixes_and_splits_the_gap():
    planner, chain = Planner(2), [Link(n, f"c{n}") for n in range(1, 13)]
    shorter, _ = planner.plan(chain).jobs
    assert shorter == Job(Purpose.PREFIX, "c4")
    planner.finished(shorter, RED)
    chain[3] = Link(4, "c4", RED)
    assert {job.name for job in planner.plan(chain, in_order=True).jobs} == {"c1", "c2"}


def test_the_longest_green_prefix_lands_even_past_a_red_one():
    chain = [Link(1, "a", RED), Link(2, "b", GREEN), Link(3, "c")]
    assert Planner(1).plan(chain).land == 2
