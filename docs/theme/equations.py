"""A hook of MkDocs that turns equations into MathML, which browsers draw without a script or a web font."""

import html
import logging
import re

from latex2mathml.converter import convert

log = logging.getLogger("mkdocs.hooks.equations")
# How pymdownx.arithmatex marks $...$ and $$...$$.
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(content, page, **_):
    def as_mathml(found):
        tag, latex = found[1], html.unescape(found[2])
        latex = re.sub(r"\\arg\b", r"\\operatorname{arg}\\,", latex)  # which the converter lacks
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        for command in re.findall(r">(\\[a-zA-Z]+)<", mathml):  # the converter passes on what it does not know
            log.warning("%s: an equation has the unknown command %s", page.file.src_uri, command)
        return f'<{tag} class="equation">{mathml}</{tag}>'

    return EQUATION.sub(as_mathml, content)
