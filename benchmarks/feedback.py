"""Precision@10 with every item querying a whole index, and what marking the first ten hits does for the next ten.

python benchmarks/feedback.py INDEX [TABLE] [--measure rdbsm]

An index that was exported without labels takes them from TABLE, a CSV of `path`, `label` and perhaps `patient`. Its
rows are matched by file name.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch

from medkin import Index
from medkin.evaluation.sides import embedded
from medkin.retrieval import Embedded, Ranking, refined_top_k

K = 10


def read_gallery(index: Index, table: str | None) -> Embedded:
    outputs = index.outputs()
    if table:
        rows = pd.read_csv(table, dtype=str)
        rows = rows.set_index(rows["path"].map(lambda path: Path(path).name))
        rows = rows.loc[[Path(path).name for path in outputs.items["path"]]]
        outputs.items = outputs.items.assign(
            **{name: rows[name].to_numpy() for name in ("label", "patient") if name in rows}
        )
    labels = torch.tensor(pd.factorize(outputs.items["label"])[0])
    if (labels < 0).any():
        raise SystemExit("Some items have no label. Give a table of them.")
    return embedded(outputs, outputs, None)[0]._replace(labels=labels)


def report(ranking: Ranking, gallery: Embedded) -> None:
    labels, patients, vectors = gallery.labels, gallery.patients, gallery.embeddings
    hits = ranking.top_k(gallery, gallery, 2 * K)[1]
    right = labels[hits] == labels[:, None]
    print(f"  precision@{K} {right[:, :K].float().mean():.3f}")
    for name, likes, unlikes in (
        ("all marks", True, True),
        ("likes alone", True, False),
        ("unlikes alone", False, True),
    ):
        before, after = [], []
        for row, (first, good) in enumerate(zip(hits[:, :K], right[:, :K], strict=True)):
            liked, unliked = first[good & likes], first[~good & unlikes]
            if len(liked) + len(unliked):
                unseen = gallery._replace(patients=patients.index_fill(0, first, patients[row]))
                query = gallery.take(slice(row, row + 1))
                found = refined_top_k(ranking, query, vectors[liked], vectors[unliked], unseen, K)[1][0]
                before.append(right[row, K:])
                after.append(labels[found] == labels[row])
        plain, refined = (torch.cat(part).float().mean() for part in (before, after))
        print(
            f"  {name:13} {len(after):5,} queries: the next ten {plain:.3f} -> {refined:.3f}, "
            f"leaving {(1 - refined) / (1 - plain):.2f} of the mistakes"
        )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("index")
    parser.add_argument("table", nargs="?")
    parser.add_argument("--measure")
    arguments = parser.parse_args()
    index = Index.open(arguments.index)
    ranking, gallery = index.ranking(arguments.measure), read_gallery(index, arguments.table)
    print(f"{len(index):,} items by {ranking.name}, without the query itself:")
    report(ranking, gallery._replace(patients=torch.arange(len(index)), copies=None))
    print("Without its patient and its copies:")
    report(ranking, gallery)


if __name__ == "__main__":
    main()
