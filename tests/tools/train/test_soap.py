import pytest

torch = pytest.importorskip("torch")

from steadyhand.tools.train.soap import Soap  # noqa: E402


@pytest.mark.parametrize("output_count", [2, 300])
def test_soap_reaches_least_squares_solution_of_ill_conditioned_problem(output_count):
    torch.manual_seed(0)
    inputs = torch.randn(2, 60, 4) * torch.logspace(0, -2, 4) @ torch.linalg.qr(torch.randn(4, 4))[0] + 1
    targets = inputs @ torch.randn(2, 4, output_count) + 0.001 * torch.randn(2, 60, output_count)
    design = torch.cat([inputs, torch.ones(2, 60, 1)], 2)
    min_loss = (design @ torch.linalg.lstsq(design, targets).solution - targets).square().mean()
    weights = torch.zeros(2, 4, output_count, requires_grad=True)
    biases = torch.zeros(2, 1, output_count, requires_grad=True)
    optimiser = Soap([(weights, biases)])
    for step in range(300):
        weights.grad = None
        biases.grad = None
        loss = (inputs @ weights + biases - targets).square().mean()
        loss.backward()
        optimiser.apply_gradients(0.2 * (1 - step / 300) ** 2)
    assert loss < 1.1 * min_loss
