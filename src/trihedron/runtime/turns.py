"""Steps that follow each other within one launch, which saves the host a launch for each.

Teams take numbered turns, and a turn may wait for all before some number to end. That cannot
deadlock, because each earlier turn is already in a running team's hands. `progress` starts with
`PROGRESS` zeros.
"""

from .lang import Ints32, claim, fence, load_fresh, pause, shuffle, sync_team

PROGRESS = 64
_TAKEN, _ENDED = 0, 32
"""A cache line apart, so that those who wait do not hold up those who take a turn."""
_POLL_NS = 100


def take_turn(progress: Ints32) -> int:
    """Return the team's next turn."""
    return claim(progress, _TAKEN, 1)


def await_turns(progress: Ints32, count: int) -> None:
    """Wait for the writes of the first `count` turns. No later turn may end without this wait."""
    while shuffle(int(load_fresh(progress, _ENDED)), 0) < count:
        pause(_POLL_NS)
    fence()


def end_turn(progress: Ints32) -> None:
    """Show the team's writes to those who wait."""
    fence()
    sync_team()
    claim(progress, _ENDED, 1)
