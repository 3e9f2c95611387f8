"""A linear support vector machine, fitted by scikit-learn and kept as tensors."""

import torch
from torch import Tensor

from medkin.networks.fitted import Fitted
from medkin.networks.scaler import Scaler
from medkin.precision import full_float32


class SVM(Fitted):
    """(B, F) → (B, classes): a softmax of one-against-the-rest margins. It ranks well, but is not calibrated.

    Args:
        c: The cost of a margin violation, on standardised features.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, c: float = 0.01) -> None:
        super().__init__("weight", "bias")
        self.c = c

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        from sklearn.svm import LinearSVC

        scaler = Scaler(inputs.shape[1]).to(inputs.device)
        scaler.fit(inputs)
        svm = LinearSVC(C=self.c, class_weight="balanced", dual=False).fit(scaler(inputs).cpu(), labels.cpu())
        weight, bias = inputs.new_tensor(svm.coef_) / scaler.std, inputs.new_tensor(svm.intercept_)
        if len(weight) == 1:
            weight, bias = torch.cat([-weight, weight]), torch.cat([-bias, bias])
        with full_float32(), torch.autocast(inputs.device.type, enabled=False):
            self.weight, self.bias = weight, bias - weight @ scaler.mean

    def forward(self, embeddings: Tensor) -> Tensor:
        # The weights hold the scaling, so a feature far from 0 cancels against the bias and needs every bit.
        with full_float32(), torch.autocast(embeddings.device.type, enabled=False):
            return torch.nn.functional.linear(embeddings.to(self.weight.dtype), self.weight, self.bias).softmax(1)
