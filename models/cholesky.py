"""Small symmetric positive definite systems, solved in place in the leading `size` rows of preallocated arrays."""

import math

from .kernel import Array, kernel


@kernel(fastmath={"contract"})
def factorise_cholesky(matrix: Array, size: int) -> None:
    """Replace the lower triangle of `matrix` by its Cholesky factor, with the diagonal stored as reciprocals.

    If `matrix` is not positive definite, the last diagonal entry is NaN or infinite.
    """
    for row in range(size):
        for column in range(row + 1):
            total = matrix[row, column]
            for index in range(column):
                total -= matrix[row, index] * matrix[column, index]
            matrix[row, column] = total * matrix[column, column] if column < row else 1.0 / math.sqrt(total)


@kernel(fastmath={"contract"})
def solve_cholesky(factor: Array, vector: Array, size: int) -> None:
    """Replace the right-hand side `vector` by the solution. `factor` is from `factorise_cholesky`."""
    for row in range(size):
        total = vector[row]
        for column in range(row):
            total -= factor[row, column] * vector[column]
        vector[row] = total * factor[row, row]
    for row in range(size - 1, -1, -1):
        value = vector[row] * factor[row, row]
        vector[row] = value
        for column in range(row):
            vector[column] -= factor[row, column] * value
