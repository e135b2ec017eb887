"""A build file, a site file and a manifest agree on what an image may be called."""

import pytest
from omnia_guest.builder.sources.buildfile import ImageSource
from omnia_guest.core.images.image_names import Reference
from omnia_guest.inventory.site import Images

READERS = {
    "pinned": lambda name: ImageSource(reference=f"{name}@sha256:{'0' * 64}").pinned[0],
    "named": lambda name: ImageSource(archive="a.tar", name=f"{name}:1").name.removesuffix(":1"),
    "site": lambda name: Images(repository=name).repository,
    "manifest": lambda name: str(Reference.parse(name)).removesuffix(":latest"),
}
PATHS = ["a-", "a.", "a_", "a-/b", "a..b", "a___b", "a._b", "a-.b"]
HOSTS = ["-reg.example", "reg-.example", "reg.example-", "reg..example", "reg.example:\u0665"]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", [*(f"reg.example/{p}" for p in PATHS), *(f"{h}/a" for h in HOSTS)])
def test_a_name_outside_the_oci_grammar_is_refused_everywhere(reader, name):
    with pytest.raises(ValueError, match=r"write |not an image name"):
        READERS[reader](name)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["reg.example/a__b/c---d/e.f_g", "reg:5000/a", "r--g.example:1/0"])
def test_a_name_within_it_is_taken_everywhere(reader, name):
    assert READERS[reader](name) == name


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("busybox:1.37", "docker.io/library/busybox:1.37"),
        ("calico/node:v3.30", "docker.io/calico/node:v3.30"),
        ("index.docker.io/busybox", "docker.io/library/busybox:latest"),
        ("localhost/a", "localhost/a:latest"),
        ("localhost2/a", "docker.io/localhost2/a:latest"),
    ],
)
def test_a_runtimes_defaults_are_filled_in(text, full):
    assert str(Reference.parse(text)) == full
