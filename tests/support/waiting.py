import time

# Only a hang should ever reach this, even on a crowded machine.
TIMEOUT = 120


def wait_until(condition, what, timeout=TIMEOUT):
    """For what another process does without a way to tell us."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result
