"""Reading and using a page through Django's test client, as a browser with no script would."""

import html
import re
from html.parser import HTMLParser


def text_of(response):
    """What a person reads, with its spacing evened out."""
    body = response.text.partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


class _Forms(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self.buttons = {}, []
        self._form = self._select = self._text = None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name, value = given.get("name"), given.get("value") or ""
        if tag == "form":
            self._form = given.get("id") or len(self.values)
            self.values[self._form] = {}
        elif tag == "input" and name and (given.get("type") != "radio" or "checked" in given):
            self.values[self._form][name] = value
        elif tag == "select":
            self._select = name
        elif tag == "option" and (self._select not in self.values[self._form] or "selected" in given):
            self.values[self._form][self._select] = value
        elif tag in ("textarea", "button"):
            self._opened, self._text = given, ""

    def handle_data(self, data):
        if self._text is not None:
            self._text += data

    def handle_endtag(self, tag):
        if tag == "textarea":
            self.values[self._form][self._opened["name"]] = self._text.removeprefix("\n")
        elif tag == "button":
            self.buttons.append((self._text.strip(), self._opened.get("form", self._form), self._opened))
        if tag in ("textarea", "button"):
            self._text = None


def _forms_of(response):
    forms = _Forms()
    forms.feed(response.text)
    return forms


def buttons_of(response):
    return [label for label, _, _ in _forms_of(response).buttons]


def form_of(response, label):
    """What the button with that label would send, with the form as the page made it."""
    forms = _forms_of(response)
    [(form, button)] = [(form, button) for text, form, button in forms.buttons if text == label]
    return forms.values[form] | ({button["name"]: button["value"]} if "name" in button else {})


def press(response, label, typed=None):
    """Post the form of that button, with `typed` filled in, and follow the redirect."""
    values = form_of(response, label) | (typed or {})
    sent = {name: re.sub(r"\r\n?|\n", "\r\n", value) for name, value in values.items()}
    return response.client.post(response.wsgi_request.path, sent, follow=True)
