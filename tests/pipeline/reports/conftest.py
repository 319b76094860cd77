import re
from html import unescape

import pytest


class Page:
    """What a report says, read without a browser."""

    def __init__(self, path):
        self.html = path.read_text("utf-8")

    def section(self, name):
        return re.search(rf'<section id="?{name}\b.*?</section>', self.html, re.DOTALL)[0]

    def text(self, name):
        return self.plain(self.section(name))

    def rows(self, name, table=0):
        body = re.findall("<tbody>(.*?)</tbody>", self.section(name), re.DOTALL)[table]
        rows = body.split("<tr>")[1:]
        return [list(map(self.plain, re.findall("<t[hd].*?</t[hd]>", row))) for row in rows]

    def examples(self, name):
        """Each as its place, its figures, and the markup of its fields."""
        found = []
        for item in re.findall("<li .*?</dl>", self.section(name), re.DOTALL):
            fields = dict(re.findall("<dt>(.*?)<dd dir=...>(.*?)(?=<dt>|</dl>)", item, re.DOTALL))
            figures = {k: float(v) for k, v in re.findall("<span>(.*?) <data value=(.*?)>", item)}
            found.append({"where": unescape(re.search("<bdi>(.*?)<", item)[1])} | figures | fields)
        return found

    @staticmethod
    def plain(html):
        return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


@pytest.fixture(scope="session")
def page_at():
    return Page
