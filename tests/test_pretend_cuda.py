import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from pretend_cuda import REAL_GPU, pretend_cuda
from torch import nn


def test_tensors_keep_their_device_and_their_numbers(pretend_cuda):
    x = torch.arange(4.0).cuda()
    made = [x[1:] * 2, x.new_zeros(2), torch.ones(2, device="cuda"), x.new_tensor([1]), copy.deepcopy(x)]
    made += [torch.ones(1).to(x), F.one_hot(x.long(), 4), ThreadPoolExecutor(1).submit(x.exp).result()]
    assert {tensor.device for tensor in made} == {torch.device("cuda:0")}
    assert made[0].cpu().numpy().tolist() == [2, 4, 6]
    assert not any(t.is_cuda for t in (x.cpu(), torch.zeros_like(x, device="cpu"), torch.empty(4).copy_(x)))


def test_the_pretence_ends_with_its_block():
    with pretend_cuda(), pretend_cuda() as counts:
        torch.ones(2).cuda()
    assert counts == {"uploads": 1}
    assert torch.cuda.is_available() == REAL_GPU


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.cat([x, torch.ones(2)]),
        lambda x: torch.ones(2)[x.long()],
        lambda x: torch.tensor(1.0).add_(x[0]),
        lambda x: nn.Linear(2, 2)(x),
        lambda x: x.numpy(),
        lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
        lambda x: torch.rand(2, generator=torch.Generator(x.device)),
        lambda x: x.long() @ x.long(),
    ],
)
def test_what_cuda_refuses_is_refused(pretend_cuda, mistake, mode):
    with mode(), pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda"):
        mistake(torch.ones(2, device="cuda"))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("step", "waits", "uploads"),
    [
        (lambda x: (x * torch.tensor(2.0)).softmax(0), 0, 0),
        (lambda x: x.__setitem__(x > 1, 0), 0, 0),
        (lambda x: F.one_hot(x.long(), 3).repeat_interleave(2, 0), 0, 0),
        (lambda x: torch.rand(2, device=x.device, generator=torch.Generator(x.device)), 0, 0),
        (lambda x: x.sum().item(), 1, 0),
        (lambda x: bool(x.any()), 1, 0),
        (lambda x: x[x > 1], 1, 0),
        (lambda x: torch.where(x > 1), 1, 0),
        (lambda x: x.tolist(), 1, 0),
        (lambda x: x[torch.tensor([0, 2])], 0, 1),
        (lambda x: torch.tensor([1, 2], device=x.device), 0, 1),
        (lambda x: x.cpu().to(x.device), 1, 1),
    ],
)
def test_waits_and_uploads_are_counted(pretend_cuda, step, waits, uploads, mode):
    with mode():
        step(torch.arange(3.0, device="cuda"))
    assert (pretend_cuda["waits"], pretend_cuda["uploads"]) == (waits, uploads)


def test_training_gives_the_hosts_weights(pretend_cuda):
    def trained(device):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3)).to(device)
        optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)
        for _ in range(2):
            network(torch.rand(4, 1, 4, 4).to(device))[:, 1:].cpu().square().sum().backward()
            optimiser.step()
        assert {parameter.grad.device.type for parameter in network.parameters()} == {device}
        return network.cpu().state_dict()

    torch.testing.assert_close(trained("cuda"), trained("cpu"))


def test_backward_passes_that_cuda_lacks_are_refused(pretend_cuda):
    x = torch.rand(2, 3, 4, 4, device="cuda", requires_grad=True)
    F.avg_pool2d(x, 3, 1, 1).sum().backward()
    with pytest.raises(RuntimeError, match="average pool"):
        F.avg_pool2d(x.contiguous(memory_format=torch.channels_last), 3, 1, 1).sum().backward()
    recurrent = nn.GRU(4, 2).cuda()
    recurrent(x[0])[0].sum().backward()
    with pytest.raises(RuntimeError, match="training mode"):
        recurrent.eval()(x[0])[0].sum().backward()
