"""Parts that each hold their fraction of every label, where items have several."""

from collections import defaultdict

import pandas as pd

# The first groups hold the rarest labels, and are placed blind, so this many are placed again at the end.
PLACED_TWICE = 2000
MOST_RETRIES = 50


def stratify(
    groups: pd.Series, labels: pd.Series, fractions: list[float], positions: dict[str, float]
) -> dict[str, int]:
    """Each group's part. `labels` has a row for each label of each item, and `positions` breaks ties in the order.

    Starting from the group that holds most of some label, each goes where its labels are missing, and then where it
    adds least to Σ held² / fraction, which is least with every part at its fraction.
    """
    labels = pd.concat([labels, pd.Series("", groups.index)])  # A label that all items have balances the parts' sizes.
    counts = labels.groupby([groups[labels.index].to_numpy(), labels.to_numpy()]).size()
    weights: dict[str, dict[str, float]] = defaultdict(dict)
    members: dict[str, list[str]] = defaultdict(list)
    for (group, label), weight in (counts / counts.groupby(level=1).transform("sum")).items():
        weights[group][label] = weight
        members[label].append(group)
    held = [dict.fromkeys(members, 0.0) for _ in fractions]
    urgency = {label: 1 / len(own) for label, own in members.items()}
    part_of: dict[str, int] = {}

    def place(group: str) -> None:
        own, costs = weights[group].items(), []
        if group in part_of:
            for label, weight in own:
                held[part_of[group]][label] -= weight
        for part, fraction in zip(held, fractions, strict=True):
            missing = growth = 0.0
            for label, weight in own:
                missing += urgency[label] if part[label] < 1e-9 else 0
                growth += weight * (2 * part[label] + weight)
            costs.append((-missing, growth / fraction))
        part_of[group] = costs.index(min(costs))
        for label, weight in own:
            held[part_of[group]][label] += weight

    order = sorted(weights, key=lambda group: (-max(weights[group].values()), positions[group]))
    for group in order + order[:PLACED_TWICE]:
        place(group)
    # A label that could reach every part, and does not, grows more urgent until it displaces those that can give way.
    for label in [label for label in sorted(members) if len(members[label]) >= len(held)] * MOST_RETRIES:
        if any(part[label] < 1e-9 for part in held):
            urgency[label] += 1
            for group in members[label][:PLACED_TWICE]:
                place(group)
    return part_of
