"""2D linear algebra for kernels. A vector is a complex number x + iy; a 2x2 matrix is a tuple in row-major order."""

from ..kernel import Array, kernel

Matrix = tuple[float, float, float, float]

IDENTITY = (1.0, 0.0, 0.0, 1.0)


@kernel
def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@kernel
def outer(a: complex, b: complex) -> Matrix:
    return a.real * b.real, a.real * b.imag, a.imag * b.real, a.imag * b.imag


@kernel
def transform_vector(m: Matrix, v: complex) -> complex:
    return complex(m[0] * v.real + m[1] * v.imag, m[2] * v.real + m[3] * v.imag)


@kernel
def multiply_matrices(a: Matrix, b: Matrix) -> Matrix:
    return a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]


@kernel
def add_scaled_matrix(a: Matrix, factor: float, b: Matrix) -> Matrix:
    """Return a + factor·b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2], a[3] + factor * b[3]


@kernel
def scale_matrix(factor: float, m: Matrix) -> Matrix:
    return factor * m[0], factor * m[1], factor * m[2], factor * m[3]


@kernel
def transpose_matrix(m: Matrix) -> Matrix:
    return m[0], m[2], m[1], m[3]


@kernel
def compute_determinant(m: Matrix) -> float:
    return m[0] * m[3] - m[1] * m[2]


@kernel
def invert_matrix(m: Matrix) -> Matrix:
    return scale_matrix(1.0 / compute_determinant(m), (m[3], -m[1], -m[2], m[0]))


@kernel
def compute_squared_norm(m: Matrix) -> float:
    return m[0] * m[0] + m[1] * m[1] + m[2] * m[2] + m[3] * m[3]


@kernel
def flush_to_zero(value: complex) -> complex:
    """Return zero for a `value` that is about to become subnormal, since subnormal arithmetic is slow."""
    return value if dot(value, value) > 1e-40 else 0j


@kernel
def load_matrix(array: Array) -> Matrix:
    """Return the upper left 2x2 block of `array`."""
    return array[0, 0], array[0, 1], array[1, 0], array[1, 1]
