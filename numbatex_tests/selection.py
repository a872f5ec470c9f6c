"""A seeded sample of a test's cases, which stands for all of them unless ``--full`` is given."""

import random
from collections import defaultdict


def sample(cases, count, seed):
    """Each choice shows as many new values of the parameters as it can.

    A case is a set of (parameter, value) pairs. The result is the chosen cases' positions.
    """
    left, chosen, shown = list(range(len(cases))), [], set()
    random.Random(seed).shuffle(left)
    while left and len(chosen) < count:
        best = max(left, key=lambda position: len(cases[position] - shown))
        left.remove(best)
        chosen.append(best)
        shown |= cases[best]
    return chosen


def _case(item):
    """A value is known by its repr if that is the same in every process, or else by its place."""
    if not hasattr(item, "callspec"):
        return set()
    plain, places = (str, int, float, type(None)), item.callspec.indices
    values = item.callspec.params.items()
    return {(name, repr(v) if isinstance(v, plain) else places[name]) for name, v in values}


def left_out(items):
    """Those cases of the tests marked ``sampled(count)`` that are not in the sample."""
    tests = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            tests[item.nodeid.partition("[")[0], marker.args[0]].append(item)
    others = set()
    for (name, count), cases in tests.items():
        chosen = sample(list(map(_case, cases)), count, name)
        others.update(item for position, item in enumerate(cases) if position not in chosen)
    return others
