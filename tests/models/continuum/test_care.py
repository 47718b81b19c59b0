"""The warm-started Riccati solver, by residual and against SciPy, on random and on the CAREX problems."""

import math

import numpy as np
import pytest
from scipy.linalg import solve_continuous_are

from steadyhand.models.continuum.care import RiccatiSolver, solve_riccati
from steadyhand.models.record_fields import build_dtype

SLICOT_SIZES = {"BB01103.dat": (4, 2), "BB01104.dat": (8, 2), "BB01105.dat": (9, 3), "BB01106.dat": (30, 3)}


def load_carex_problem(path):
    """Return A, B and Q, with B scaled so that R = I."""
    if path.name not in SLICOT_SIZES:
        with np.load(path) as arrays:
            return arrays["A"], arrays["B"] @ np.linalg.cholesky(np.linalg.inv(arrays["R"])), arrays["Q"]
    n, m = SLICOT_SIZES[path.name]
    values = np.array(path.read_text().replace("D", "E").split(), float)
    a, b, weights = np.split(values, [n * n, n * n + n * m])
    weights = weights.reshape(-1, n)
    q = weights if len(weights) == n else weights.T @ weights if len(weights) else np.eye(n)
    return a.reshape(n, n), b.reshape(n, m), q


def make_solver(a, b, q, gain):
    solver = np.zeros(1, build_dtype(RiccatiSolver, matrix_size=40))[0]
    solver["state_count"], solver["input_count"] = b.shape
    solver["shift"] = math.exp(np.log(np.abs(np.linalg.eigvals(a - b @ gain))).mean())
    for name, matrix in {"a": a, "b": b, "q": q, "gain": gain}.items():
        solver[name][: matrix.shape[0], : matrix.shape[1]] = matrix
    return solver


def assert_solves(solver, a, b, q):
    p = solver["p"][: len(a), : len(a)]
    assert np.linalg.norm(a.T @ p + p @ a - p @ b @ b.T @ p + q) < 1e-9 * np.linalg.norm(q + p @ b @ b.T @ p)
    assert np.linalg.eigvals(a - b @ b.T @ p).real.max() < 0
    expected = solve_continuous_are(a, b, q, np.eye(b.shape[1]))
    assert np.linalg.norm(p - expected) < 1e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", [*SLICOT_SIZES, "carex_6_data.npz", "carex_15_data.npz"])
def test_carex_problem_is_solved_from_the_gain_of_another_cost(data_directory, name):
    a, b, q = load_carex_problem(data_directory / "carex" / name)
    solver = make_solver(a, b, q, b.T @ solve_continuous_are(a, b, np.eye(len(a)), 100 * np.eye(b.shape[1])))
    assert solve_riccati(solver, 1e-12, 60)
    assert_solves(solver, a, b, q)


@pytest.mark.parametrize("seed", range(10))
def test_warm_start_follows_a_changing_system_in_three_iterations(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 19))
    a = rng.normal(size=(n, n))
    b = rng.normal(size=(n, (n + 1) // 2))
    q = np.eye(n)
    solver = make_solver(a, b, q, b.T @ solve_continuous_are(a, b, 9 * q, np.eye(b.shape[1])))
    assert solve_riccati(solver, 1e-10, 30)
    for _ in range(5):
        solver["a"][:n, :n] = a = a + rng.normal(0, 1e-3, a.shape)
        solver["b"][:n, : b.shape[1]] = b = b + rng.normal(0, 1e-3, b.shape)
        assert solve_riccati(solver, 1e-10, 3)
        assert_solves(solver, a, b, q)


@pytest.mark.parametrize("pole", [0.5, math.nan])
def test_destabilising_gain_or_non_finite_system_is_reported(pole):
    solver = make_solver(-np.eye(2), np.eye(2), np.eye(2), np.zeros((2, 2)))
    solver["a"][0, 0] = pole
    assert not solve_riccati(solver, 1e-10, 30)
