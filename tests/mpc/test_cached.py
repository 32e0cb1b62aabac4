"""Roles that are threads can work out the same cached property together."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from unpooled.mpc.cached import cached_secret


def test_two_roles_can_wait_for_each_other_within_it():
    meeting = Barrier(2, timeout=30)

    class Role:
        @cached_secret
        def place(self):
            return meeting.wait()

    roles = [Role(), Role()]
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda role: role.place, roles))
    assert sorted(places) == [0, 1]
    assert [role.place for role in roles] == places
