"""The counterbalanced order of conditions: a balanced Latin square (Williams's design)."""


def count_orders(condition_count: int) -> int:
    """Return the number of participants after which the design is balanced."""
    return 2 * condition_count if condition_count % 2 and condition_count > 1 else condition_count


def compute_order(condition_count: int, participant_index: int) -> list[int]:
    """Return the conditions' indices. Over `count_orders` participants, each follows every other equally often."""
    first_row = [(index + 1) // 2 if index % 2 else -(index // 2) for index in range(condition_count)]
    row = [(index + participant_index) % condition_count for index in first_row]
    is_mirrored = participant_index % count_orders(condition_count) >= condition_count
    return row[::-1] if is_mirrored else row
