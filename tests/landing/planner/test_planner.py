"""The real engine and planner, under a seeded simulation."""

import itertools
import random
from statistics import mean

import pytest

from coordinatord.landing.planner.hints import named_submissions
from coordinatord.landing.planner.suspects import PATIENCE
from coordinatord.store.facts import TrackRecord

from support.simulation import Night, Simulation

OUTPUTS = ("nothing", "file", "test")


def stream(chance, count, rate):
    return list(itertools.accumulate(chance.expovariate(rate) for _ in range(count)))


def random_night(seed, **more):
    chance = random.Random(seed)
    count = chance.randint(1, 30)
    arrivals = [0] * count if seed % 2 else stream(chance, count, chance.choice([0.3, 1, 3]))
    everyone = range(1, count + 1)
    night = {
        "bad": {each for each in everyone if chance.random() < 0.15},
        "clashes": [sorted(chance.sample(everyone, 2))] if count > 1 else [],
        "output": chance.choice(OUTPUTS),
        "reports_early": chance.random() < 0.5,
        "probes_reproduce": chance.random() < 0.7,
        "are_tests_new": chance.random() < 0.3,
        "slots": chance.randint(1, 4),
        "outside_pushes": [chance.uniform(0, 20) for _ in range(chance.randint(0, 3))],
        "checks": [chance.uniform(0, 20) for _ in range(2)],
        "conflicts": {n: chance.randint(1, n - 1) for n in everyone[1:] if chance.random() < 0.1},
        "probe_time": chance.choice([0.02, 0.1, 0.8]),
        "loads": chance.choice([None, lambda test: [test], lambda test: [test - 2, test + 1]]),
    }
    return Night(arrivals, seed=seed, **night | more)


def assert_just(night):
    """Everything is decided, the target is green, and only the guilty were rejected."""
    done = Simulation(night).run()
    assert done.is_good(done.tip), night
    assert not any(map(done.could_have_landed, done.rejected)), night


def sixteen_with_two_bad(**more):
    pairs = itertools.combinations(range(1, 17), 2)
    return [Simulation(Night([0] * 16, set(p), seed=n, **more)).run() for n, p in enumerate(pairs)]


def mean_wait(nights):
    return mean(mean(done.waits(done.landed)) for done in nights)


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_bursts_and_streams_land_the_good_and_reject_the_bad(first):
    for seed in range(first, first + 100):
        assert_just(random_night(seed))


def test_a_red_target_blames_nobody_and_its_fix_gets_through():
    for seed in range(60):
        night = random_night(seed)
        night.arrivals.append(max(night.arrivals) + seed % 30)
        night.red_until_fix = len(night.arrivals)
        assert_just(night)


def test_an_outage_of_the_gate_blames_nobody():
    for seed in range(60):
        assert_just(random_night(seed, outage=(seed % 7, seed % 7 + 1 + seed % 40)))


def test_flakes_land_nothing_bad_and_reject_at_most_one_good_branch_in_a_thousand():
    nights = [Simulation(random_night(seed, flake_rate=0.1)).run() for seed in range(400)]
    assert all(done.is_good(done.tip) for done in nights)
    wronged = sum(done.could_have_landed(each) for done in nights for each in done.rejected)
    assert wronged <= sum(len(done.landed) for done in nights) / 1000


def test_of_prefixes_that_fail_at_one_moment_the_shortest_decides():
    record = TrackRecord(silent_faults=[True, False] * 20)
    done = Simulation(Night([0] * 4, {1}, slots=4, record=record)).run()
    assert done.suspected[1] < 1.5


def test_a_green_chain_takes_one_run():
    assert Simulation(Night([0] * 64)).run().runs == {"prefix": 1}


def test_a_record_of_silent_faults_shortens_the_first_batch():
    record = TrackRecord(silent_faults=[True, False, False, False, False] * 10)
    done = Simulation(Night([0] * 16, record=record)).run()
    assert 2 <= sum(at < 1.5 for at in done.landed.values()) <= 5


@pytest.mark.parametrize(("output", "most"), [("nothing", 6), ("file", 3.1), ("test", 2.8)])
def test_two_bad_branches_of_sixteen_cost_the_good_few_runs_of_waiting(output, most):
    assert mean_wait(sixteen_with_two_bad(output=output)) < most


def test_the_files_that_a_failing_test_loads_shorten_the_search():
    def probes(loads):
        night = Night([0] * 64, {43}, output="test", probe_time=0.02, loads=loads)
        night.record.run_seconds = 60
        return Simulation(night).run().runs["probe"]

    assert probes(lambda test: [test]) <= probes(None) - 3
    assert probes(lambda test: [60]) <= probes(None) + 2


def test_where_probes_are_dear_the_one_whose_file_was_loaded_is_set_aside_at_once():
    def play(loads):
        night = Night([0] * 64, {20}, output="test", probe_time=0.2, loads=loads)
        return Simulation(night).run()

    right, wrong = play(lambda test: [test]), play(lambda test: [7])
    assert (right.runs, list(right.rejected)) == ({"prefix": 2, "probe": 2}, [20])
    assert (list(wrong.suspected), list(wrong.rejected)) == ([7, 20], [20])


def test_a_lone_bad_branch_is_rejected_within_a_run_by_probes_alone():
    done = Simulation(Night([0], bad={1}, output="test")).run()
    assert done.rejected[1] < done.suspected[1] + 0.2 < 1.25
    assert done.runs == {"prefix": 1, "probe": 3}


def test_two_faults_that_one_run_reports_need_no_second_red_run():
    done = Simulation(Night([0] * 16, {3, 12}, output="test", reports_early=False)).run()
    assert (done.rejected.keys(), done.runs["prefix"]) == ({3, 12}, 2)


def test_a_branchs_own_failing_test_costs_one_whole_run_on_the_target():
    done = Simulation(Night([0], {1}, output="test", are_tests_new=True)).run()
    assert done.runs == {"prefix": 1, "control": 1, "probe": 3}


def test_a_check_does_not_wait_for_a_hanging_branchs_timeout():
    assert Simulation(Night([0], hanging={1}, checks=[8])).run().answered[-1001] < 10


def test_probes_that_cost_nearly_a_run_are_not_used():
    record = TrackRecord(run_seconds=60, probe_seconds=50)
    assert not Simulation(Night([0] * 8, {3}, output="test", record=record)).run().runs["probe"]
    later = Night([2 * n for n in range(20)], {20}, output="test", record=record)
    assert Simulation(later).run().runs["probe"]


@pytest.mark.parametrize("output", OUTPUTS)
def test_exactly_one_of_a_clashing_pair_lands(output):
    for pair in itertools.combinations(range(1, 9), 2):
        [rejected] = Simulation(Night([0] * 8, clashes=[pair], output=output)).run().rejected
        assert rejected in pair


def test_good_work_goes_round_a_branch_that_hangs():
    for hanging in range(1, 9):
        done = Simulation(Night([0] * 8, hanging={hanging})).run()
        assert max(done.landed.values()) < done.night.timeout < done.rejected[hanging]


def test_neither_a_suspect_nor_a_check_starves_under_endless_load():
    done = Simulation(Night([n / 4 for n in range(300)], bad={3}, checks=[1])).run()
    assert done.rejected[3] < PATIENCE + 12
    assert done.answered[-1001] < PATIENCE + 12


def test_a_red_target_is_found_without_gating_every_batch_of_a_long_queue():
    assert Simulation(Night([0] * 120, outage=(0, 40))).run().red_at < 25


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ("/slot/src/b.ts(3,1): error TS2307", [2]),
        ("checking src/a.ts\nchecking src/b.ts\nchecking c\nError: ./src/a.ts is too long", [1]),
        ("b.ts:4: undefined name", [2]),
        ("found c", [3]),
        ("checked src/a.ts, src/b.ts and c", []),
        ("error in src/ab.ts", []),
    ],
)
def test_a_failure_names_whoever_changed_a_file_in_it(output, named):
    assert named_submissions(output, {1: ["src/a.ts"], 2: ["src/b.ts"], 3: ["c"]}) == named
