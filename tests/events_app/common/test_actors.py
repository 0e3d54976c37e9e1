import os

import pytest

from events_app.common.actors import local_principal


@pytest.mark.parametrize(("uid", "name"), [(0, "root"), (1_234_567_890, "uid 1234567890")])
def test_a_command_acts_as_the_os_user_whatever_the_environment_says(monkeypatch, uid, name):
    monkeypatch.setattr(os, "getuid", lambda: uid)
    monkeypatch.setenv("LOGNAME", "approver-1")

    assert local_principal().actor.name == name
