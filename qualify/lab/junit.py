"""What pytest's JUnit report says of a test that did not pass."""

from xml.etree.ElementTree import Element

_CUT = "full report in element text]"


def reason(problem: Element) -> str:
    """pytest cuts the message at 500 characters, and a cause often comes later."""
    message = problem.get("message", "")
    return (problem.text or message if message.endswith(_CUT) else message).removeprefix("Failed: ")
