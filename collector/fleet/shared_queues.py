"""Telling which rows come from the same queue, where several collectors follow it.

A shipper leaves out the finishes and attempts that ClickHouse has already. Every other row is
shipped by both, since it describes what one collector sees now, and is made one when it is read.
"""

# Each collector of a shared queue, and the first of their names.
_FOLLOWERS = """
select queue as shared_queue, arrayJoin([instance, other]) as follower,
  min(least(instance, other)) as first_follower
from shared_queues group by shared_queue, follower
"""


def by_source(rows: str) -> str:
    """These rows with `is_shared`, and a `source` that is the same for all who share the queue."""
    return f"""(
      select own.*, notEmpty(follower) as is_shared,
        if(is_shared, first_follower, instance) as source
      from (select * from {rows}) as own
      global left join ({_FOLLOWERS}) as shared on shared_queue = queue and follower = instance
    )"""
