import re
from pathlib import Path


def page(name):
    return (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text()


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
