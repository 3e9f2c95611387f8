"""Random forests and decision trees, grown by scikit-learn and kept as tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from medkin.networks.fitted import Fitted


class Forest(Fitted):
    """(B, F) → (B, classes): the trees' mean class shares. `importances` is each feature's share of the gain.

    Args:
        trees: How many trees to grow.
        seed: Fixes the trees' random draws.
    """

    roots: Tensor
    branches: Tensor
    feature: Tensor
    threshold: Tensor
    shares: Tensor
    levels: Tensor
    importances: Tensor

    def __init__(self, trees: int = 500, seed: int = 0) -> None:
        super().__init__("roots", "branches", "feature", "threshold", "shares", "levels", "importances")
        self.trees, self.seed = trees, seed

    def grow(self, inputs: np.ndarray, labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
        from sklearn.ensemble import RandomForestClassifier

        threads = torch.get_num_threads()
        forest = RandomForestClassifier(self.trees, class_weight="balanced", random_state=self.seed, n_jobs=threads)
        return forest.fit(inputs, labels).estimators_, forest.feature_importances_

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        estimators, importances = self.grow(inputs.cpu().numpy(), labels.cpu().numpy())
        trees = [estimator.tree_ for estimator in estimators]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        branches = []
        for root, tree in zip(roots, trees, strict=True):
            children = np.stack([tree.children_left, tree.children_right], 1)
            # A leaf leads to itself, so all the trees can be walked in step.
            branches.append(root + np.where(children < 0, np.arange(tree.node_count)[:, None], children))
        self.roots, self.branches = torch.tensor(roots), torch.tensor(np.concatenate(branches))
        self.feature = torch.tensor(np.concatenate([tree.feature for tree in trees])).clamp_min(0)
        self.threshold = torch.tensor(np.concatenate([tree.threshold for tree in trees]))
        self.shares = torch.tensor(np.concatenate([tree.value[:, 0] for tree in trees])).float()
        self.levels = torch.arange(max(tree.max_depth for tree in trees))
        self.importances = torch.tensor(importances)
        self.to(inputs.device)

    def forward(self, embeddings: Tensor) -> Tensor:
        nodes = self.roots.expand(embeddings.shape[0], -1)
        for _ in range(len(self.levels)):
            right = embeddings.gather(1, self.feature[nodes]) > self.threshold[nodes]
            nodes = self.branches[nodes, right.long()]
        return self.shares[nodes].mean(1)


class Tree(Forest):
    """One decision tree on all the features."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(1, seed)

    def grow(self, inputs: np.ndarray, labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
        from sklearn.tree import DecisionTreeClassifier

        tree = DecisionTreeClassifier(class_weight="balanced", random_state=self.seed).fit(inputs, labels)
        return [tree], tree.feature_importances_
