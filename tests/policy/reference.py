"""docs/policy.md as plainly as it can be coded. It uses nothing of the package."""

import base64
import itertools
import math
import struct

from xxhash import xxh64_intdigest


def matrix(encoded):
    values = [value for (value,) in struct.iter_unpack("<d", base64.b64decode(encoded["data"]))]
    for size in reversed(encoded["shape"][1:]):
        values = [values[i : i + size] for i in range(0, len(values), size)]
    return values


def hashed(policy, purpose, text):
    return xxh64_intdigest(f"{purpose}\n{policy['experiment']}\n{text}".encode())


def columns(features, context):
    x = [1]
    for feature in features:
        value = context.get(feature["name"])
        if "categories" in feature:
            x += [int(str(value) == str(category)) for category in feature["categories"]]
        elif value is None:
            x.append(0)
        else:
            step = (value - feature["min"]) * (240 / (feature["max"] - feature["min"]))
            x.append(round(min(max(step, 0), 240)) - 120)
    return x


def wins(policy, rows, context):
    if policy["models"]:
        x = columns(policy["features"], context)
        draws = [
            [sum(w * v for w, v in zip(member[row], x, strict=True)) for row in rows]
            for member in matrix(policy["models"])
        ]
    else:
        draws = list(itertools.product(*(matrix(policy["rates"])[row] for row in rows)))
    return {
        row: sum((draw[i] == max(draw)) / draw.count(max(draw)) for draw in draws) / len(draws)
        for i, row in enumerate(rows)
    }


def matched(policy, eligible, context):
    k, epsilon = len(eligible), policy["epsilon"]
    won = wins(policy, [row for row, arm in eligible.items() if not arm["measuring"]], context)
    floor = 0.005 / k if policy["floor"] is None else min(policy["floor"], 1 / k)
    room = min(1, sum(arm["cap"] for arm in eligible.values()))

    def share(row, t):
        weight = (1 - epsilon) * won[row] + epsilon / len(won) + 1e-18 if row in won else 1e-36
        return min(max(t * weight, floor if row in won else 1 / k), eligible[row]["cap"] / room)

    low, high = 1e-40, 1e40
    for _ in range(100):
        t = math.sqrt(low * high)
        low, high = (t, high) if sum(share(row, t) for row in eligible) < 1 else (low, t)
    return {arm["name"]: share(row, high) for row, arm in eligible.items()}


def shares(policy, request):
    asked = request.get("arms", [arm["name"] for arm in policy["arms"]])
    eligible = {row: arm for row, arm in enumerate(policy["arms"]) if arm["name"] in asked}
    names = [arm["name"] for arm in eligible.values()]
    for first in [policy["pinned"], *policy["preferred"]]:
        if first in names:
            watch = 0 if first == policy["pinned"] else policy["watch"]
            others = [arm for arm in eligible.values() if arm["name"] != first]
            kept = {arm["name"]: min(watch / len(others), arm["cap"]) for arm in others}
            return kept | {first: 1 - sum(kept.values())}
    frozen = {arm["name"]: arm["paused_share"] for arm in eligible.values()}
    if None in frozen.values():
        return matched(policy, eligible, request.get("context", {}))
    total = sum(frozen.values())
    return {name: frozen[name] / total if total else 1 / len(names) for name in names}


def for_unit(policy, request):
    """The arm and the probability of a request that has a unit, in a sticky experiment."""
    p, unit, control = shares(policy, request), request["unit"], policy["control"]
    h = policy["holdout"] if control in p and policy["pinned"] not in p else 0

    def speed(name):
        luck = (hashed(policy, "unit", unit) | 1) * (hashed(policy, "arm", name) | 1) % 2**64
        return math.log(luck / 2**64) / p[name]

    held = hashed(policy, "holdout", unit) < h * 2**64
    arm = control if held else max((name for name in p if p[name] > 0), key=speed)
    return arm, (1 - h) * p[arm] + (h if arm == control else 0)


def trace(policy, request, arm, random):
    """The fields that describe a decision for `arm`, and what ends its id."""
    p = {name: share for name, share in shares(policy, request).items() if share > 0}
    restricted = len(shares(policy, request)) < len(policy["arms"])
    fields = {"importance": 1 / (p[arm] * len(p)), "restricted": restricted}
    text = f"~{hashed(policy, 'tag', arm) % 2**16:04x}{steps(fields['importance']):04x}"
    text += "r" * restricted
    left = random * (1 - p[arm])
    for rival in (each["name"] for each in policy["arms"] if restricted and each["name"] != arm):
        left -= p.get(rival, 0)
        if left < 0:
            weight = (1 - p[arm]) / (2 - p[arm] - p[rival])
            text += f"{hashed(policy, 'tag', rival) % 2**32:08x}{steps(weight):04x}"
            return fields | {"rival": rival, "rival_weight": weight}, text
    return fields | {"rival": None, "rival_weight": None}, text


def steps(x):
    return min(max(round(1024 * math.log2(x)) + 32768, 1), 65535)
