"""Small dense matrices for kernels: in place, with no heap and no BLAS call.

Each matrix is the upper left block of a larger square array, whose size is a multiple of `BLOCK_SIZE`.
"""

from ..kernel import Array, kernel

BLOCK_SIZE = 4


@kernel(fastmath={"contract"})
def multiply_transposed(out: Array, a: Array, b: Array, row_count: int, column_count: int, inner_count: int) -> None:
    """Set `out` to aᵀ·b. It is computed in 2x4 blocks, so `a` and `b` must be zero outside their matrices."""
    for row_block in range((row_count + 1) // 2):
        i = 2 * row_block
        for column_block in range((column_count + 3) // 4):
            j = 4 * column_block
            s00 = 0.0
            s01 = 0.0
            s02 = 0.0
            s03 = 0.0
            s10 = 0.0
            s11 = 0.0
            s12 = 0.0
            s13 = 0.0
            for k in range(inner_count):
                s00 += a[k, i] * b[k, j]
                s01 += a[k, i] * b[k, j + 1]
                s02 += a[k, i] * b[k, j + 2]
                s03 += a[k, i] * b[k, j + 3]
                s10 += a[k, i + 1] * b[k, j]
                s11 += a[k, i + 1] * b[k, j + 1]
                s12 += a[k, i + 1] * b[k, j + 2]
                s13 += a[k, i + 1] * b[k, j + 3]
            out[i, j], out[i, j + 1], out[i, j + 2], out[i, j + 3] = s00, s01, s02, s03
            out[i + 1, j], out[i + 1, j + 1], out[i + 1, j + 2], out[i + 1, j + 3] = s10, s11, s12, s13


@kernel
def copy_transposed(out: Array, matrix: Array, row_count: int, column_count: int) -> float:
    """Set `out` to the transpose of `matrix`, and return its squared Frobenius norm."""
    squared_norm = 0.0
    for i in range(row_count):
        for j in range(column_count):
            out[j, i] = matrix[i, j]
            squared_norm += matrix[i, j] * matrix[i, j]
    return squared_norm


@kernel(fastmath={"contract"})
def invert_in_place(matrix: Array, pivot_rows: Array, size: int) -> None:
    """Gauss–Jordan elimination with partial pivoting. `pivot_rows` is a workspace of integers."""
    for k in range(size):
        pivot_row = k
        for i in range(k + 1, size):
            if abs(matrix[i, k]) > abs(matrix[pivot_row, k]):
                pivot_row = i
        pivot_rows[k] = pivot_row
        reciprocal = 1.0 / matrix[pivot_row, k]
        matrix[pivot_row, k] = 1.0
        for j in range(size):
            value = matrix[pivot_row, j]
            matrix[pivot_row, j] = matrix[k, j]
            matrix[k, j] = value * reciprocal
        for i in range(size):
            factor = matrix[i, k]
            if i != k and factor != 0.0:
                matrix[i, k] = 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    for k in range(size - 1, -1, -1):
        column = pivot_rows[k]
        for i in range(size):
            matrix[i, k], matrix[i, column] = matrix[i, column], matrix[i, k]
