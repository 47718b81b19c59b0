from steadyhand.tools.bridges import ros_leases
from steadyhand.tools.bridges.commander import Command


def test_lease_lasts_through_a_move_or_a_repeated_follow_which_is_sent_once(monkeypatch):
    now_s = 0.0
    monkeypatch.setattr(ros_leases, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now_s)}))
    leases = ros_leases.PublisherLeases()
    follow = Command("arm", "follow")
    assert leases.renew_lease("arm", follow)
    assert leases.renew_lease("left", Command("left", "move_jp", [0, 1]))
    now_s = 0.9
    assert not leases.renew_lease("arm", follow)
    now_s = 1.8
    assert leases.find_expired_groups({"left"}) == []
    now_s = 2.0
    assert leases.find_expired_groups(()) == ["arm"]
    leases.end_lease("arm")
    assert leases.renew_lease("arm", follow)
    now_s = 2.9
    assert leases.find_expired_groups(()) == ["left"]
