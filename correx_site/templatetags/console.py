"""Icons, times and amounts, as the console words them."""

from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()

# Each unit, its size, and from when it is used: "1 h left" would be a poor name for 119 minutes.
_UNITS = (("d", 86400, 2 * 86400), ("h", 3600, 2 * 3600), ("min", 60, 60), ("s", 1, 0))


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)


@register.filter
def span(seconds: float) -> str:
    unit, size, _ = next((unit for unit in _UNITS if seconds >= unit[2]), _UNITS[-1])
    return f"{int(seconds // size)} {unit}"


@register.filter
def milliseconds(count: int) -> str:
    if count < 1000:
        return f"{count} ms"
    return f"{count / 1000:.1f} s" if count < 60_000 else span(count / 1000)


@register.filter
def when(at: datetime, form: str = "ago") -> SafeString:
    """A time that the page's script keeps current, and puts in the reader's zone."""
    ahead = (at - timezone.now()).total_seconds()
    if form == "ago":
        words = "just now" if ahead > -60 else f"{span(-ahead)} ago"
    elif form == "left":
        words = f"{span(ahead)} left" if ahead > 0 else "time is up"
    else:
        words = f"{at:%H:%M:%S}" if form == "clock" else f"{at:%Y-%m-%d %H:%M} UTC"
    stamp = at.isoformat(timespec="milliseconds")
    title = f"{at:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}" data-as="{}">{}</time>', stamp, title, form, words)


@register.filter
def dollars(amount: float) -> str:
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


@register.filter
def words(name: object) -> str:
    return str(name).replace("_", " ")


@register.filter
def short(identifier: object) -> str:
    return str(identifier)[:8]


@register.filter
def queue(name: str) -> str:
    """What a queued session waits to do, given the `queue` of its `session.queued`."""
    return "run a tool" if name == "tools" else f"call the provider {name.removeprefix('provider:')}"
