import itertools

from numbatex_tests import selection

CASES = [set(enumerate(values)) for values in itertools.product("abcd", "xyz", range(4))]


def test_a_small_sample_shows_every_value_of_every_option():
    for seed in range(20):
        chosen = selection.sample(CASES, 4, seed)
        assert len(chosen) == 4
        assert set().union(*(CASES[position] for position in chosen)) == set().union(*CASES)


def test_a_sample_depends_on_its_seed_alone():
    first, again, other = (selection.sample(CASES, 6, seed) for seed in "aab")
    assert first == again != other
    assert sorted(selection.sample(CASES, 1000, "a")) == list(range(len(CASES)))
