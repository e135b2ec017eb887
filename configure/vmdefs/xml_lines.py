"""Parse untrusted XML into elements that know their lines."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from .definition import not_a_definition

MAX_ELEMENTS = 50_000
_LINE = " line"  # no attribute's name can hold a space


def parse(path: Path, text: str) -> Element:
    body = text.lstrip()  # a pasted file may have blank lines before its XML declaration
    skipped, count = text[: len(text) - len(body)].count("\n"), 0

    def element(tag: Any, attributes: dict[Any, Any]) -> Element:
        nonlocal count
        if (count := count + 1) > MAX_ELEMENTS:
            raise not_a_definition(path, f"The XML has more elements than the limit of {MAX_ELEMENTS:,}.")
        return Element(tag, attributes | {_LINE: str(expat.CurrentLineNumber + skipped)})

    parser = DefusedXMLParser(target=TreeBuilder(element), forbid_dtd=True)
    expat: Any = parser.parser
    try:
        parser.feed(body)
        root: Element = parser.close()
    except DefusedXmlException:
        why = "The XML has a DOCTYPE or entities, which libvirt never writes and which are not expanded."
        raise not_a_definition(path, why, expat.CurrentLineNumber + skipped) from None
    except ParseError as error:
        line, column = error.position
        why = f"Not valid XML: {str(error).partition(': line')[0]}."
        raise not_a_definition(path, why, line + skipped, column + 1) from None
    return root


def line_of(*elements: Element | None) -> int | None:
    """The line of the first that exists."""
    return next((int(each.attrib[_LINE]) for each in elements if each is not None), None)
