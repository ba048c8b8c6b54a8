import time

import pytest

from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.pace import compiling, has_progressed, on_the_clock, timeout


def test_compiling_excuses_a_step_for_a_while_and_not_for_ever(monkeypatch):
    with on_the_clock(), compiling(True):
        assert [has_progressed(), has_progressed()] == [True, True]
        later = time.monotonic() + 5 * timeout()
        monkeypatch.setattr(time, "monotonic", lambda: later)
        assert not has_progressed()


@pytest.mark.parametrize("given", ["10m", "0", "nan"])
def test_a_bad_timeout_is_refused(monkeypatch, given):
    monkeypatch.setenv("ANCHORPROBE_TIMEOUT", given)
    with pytest.raises(UserError, match="expected a number of seconds"):
        timeout()
