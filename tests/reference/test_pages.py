from argparse import ArgumentParser

import pytest

from tests.reference import commands
from tests.reference.markdown import Undescribed
from tests.reference.pages import FOLDER, PAGES
from tests.reference.schemas import Words


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current_and_describes_all_that_it_lists(name):
    assert (FOLDER / name).read_text(encoding="utf-8") == PAGES[name](), "Run `make docs`."


def test_the_folder_holds_only_generated_pages():
    assert {page.name for page in FOLDER.iterdir()} == PAGES.keys()


def test_a_key_or_an_option_without_a_description_stops_its_page():
    parser = ArgumentParser()
    parser.add_argument("--colour")

    with pytest.raises(Undescribed, match="colour of correx paint"):
        list(commands._section("correx paint", parser, "Paint it."))
    with pytest.raises(Undescribed, match="colour of Wall"):
        Words({}, str).keys({"properties": {"colour": {"type": "string"}}}, "Key", "Wall")
