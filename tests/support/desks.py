"""The invented service desk, for tests."""

import numpy as np

from cbr.data.samples import desk

SETTINGS = desk.SETTINGS


def desk_events(days=14):
    """As they stand two hours before the last of those days ends."""
    log = desk.generate_tickets(days)
    return log.filter(
        log.time_us <= desk.from_working_hours(np.array([8.0 * days - 2]))[0]
    ).to_table()
