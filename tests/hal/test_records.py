from steadyhand.hal.records import allocate_record, cache_views, get_field_view
from steadyhand.hal.truth import Truth
from steadyhand.models.record_fields import build_dtype


def test_cached_views_write_to_the_record_of_each_call():
    get_views = cache_views(lambda record: (get_field_view(record, "stamp_ns"), record["marker_m"]))
    first, second = (allocate_record(build_dtype(Truth, joint_count=6))[0] for _ in range(2))
    for record in (first, first, second, first):
        stamp_ns, marker_m = get_views(record)
        stamp_ns[0] += 1
        marker_m += 0.5
    assert (first["stamp_ns"], first["marker_m"][2]) == (3, 1.5)
    assert (second["stamp_ns"], second["marker_m"][2]) == (1, 0.5)
    assert get_views(first) is get_views(first)
