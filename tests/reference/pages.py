"""Every generated page, under its function's name."""

from pathlib import Path

from tests.reference.commands import commands
from tests.reference.environment import environment
from tests.reference.errors import errors
from tests.reference.events import events
from tests.reference.failures import failures
from tests.reference.files import cases, config, policy, workflow
from tests.reference.guided_tools import guided_tools
from tests.reference.limits import limits
from tests.reference.routes import routes
from tests.reference.tools import tools

FOLDER = Path(__file__).parents[2] / "docs/reference/generated"
PAGES = {
    f"{write.__name__}.md": write
    for write in (
        config,
        policy,
        workflow,
        cases,
        events,
        failures,
        tools,
        guided_tools,
        commands,
        routes,
        errors,
        environment,
        limits,
    )
}
