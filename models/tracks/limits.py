"""Size limits of table files. An hour at 1 kHz is 3.6 million lines."""

from ...configs.errors import InputError

MAX_CELL_COUNT = 100_000_000
MAX_LINE_COUNT = 20_000_000
MAX_LINE_LENGTH = 100_000
MAX_COLUMN_COUNT = 4_000
MAX_VARIABLE_COUNT = 4_000


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise InputError(f"holds more than the limit of {MAX_CELL_COUNT:,} numbers")
