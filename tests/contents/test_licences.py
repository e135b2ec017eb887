import pytest
from hypothesis import given
from hypothesis import strategies as st
from license_expression import Licensing
from omnia_guest.builder.contents import policy
from omnia_guest.builder.debian import copyright
from omnia_guest.core.findings import Failure

from tests.evidence.making import deb

RULES = policy.load(None).licences


@pytest.mark.parametrize(
    ("debian", "spdx"),
    [
        ("GPL-2+", "GPL-2.0-or-later"),
        ("LGPL-2.1", "LGPL-2.1-only"),
        ("GFDL-NIV-1.3+", "GFDL-1.3-no-invariants-or-later"),
        ("Expat and BSD-3-clause", "BSD-3-Clause AND MIT"),
        ("GPL-1+ or Artistic", "Artistic-1.0-Perl OR GPL-1.0-or-later"),
        ("ISC or Zlib and Expat", "(MIT AND Zlib) OR ISC"),
        ("ISC or Zlib, and Expat", "(ISC OR Zlib) AND MIT"),
        ("GPL-2 with Linux-syscall-note exception", "GPL-2.0-only WITH Linux-syscall-note"),
        ("GPL-3+ with some other exception", "GPL-3.0-or-later"),
        ("GPL", "LicenseRef-acme-GPL"),
        ("public-domain", "LicenseRef-acme-public-domain"),
        ("You may use this, or not, as you please", "LicenseRef-acme-copyright"),
    ],
)
def test_debians_names_become_spdx(debian, spdx):
    text = (
        f"Files: *\nLicense: {debian}\n\nFiles: debian/*\nLicense: MPL-2.0\n\nLicense: CC0-1.0\n Its text.\n"
    )
    assert copyright.expression(text, "acme") == spdx


def test_a_notice_in_prose_is_not_guessed_at():
    assert (
        copyright.expression("Not under the GPL-2, whatever you hear.", "g++")
        == "LicenseRef-g-plus-plus-copyright"
    )


@given(
    st.lists(st.sampled_from(["or", "and", ",", "with", "exception", "GPL-2+", "MIT", "(", "é", "x/y", ""]))
)
def test_any_licence_line_gives_a_valid_expression(words):
    made = copyright.expression(f"Files: *\nLicense: {' '.join(words)}\n", "acme")
    names = [
        getattr(each, "license_symbol", each).key for each in Licensing().parse(made, simple=True).symbols
    ]
    assert all(copyright.is_spdx(name) or name.startswith("LicenseRef-acme") for name in names)


@pytest.mark.parametrize(
    ("licence", "origin", "refused", "unknown"),
    [
        ("MIT AND GPL-2.0-only WITH Linux-syscall-note", "site", None, None),
        ("SSPL-1.0 OR MIT", "site", None, None),
        ("SSPL-1.0 AND MIT", "debian", "SSPL-1.0 is denied", None),
        ("BSD-3-Clause-No-Military-License", "debian", "BSD-3-Clause-No-Military-License is denied", None),
        ("AGPL-3.0-only", "debian", "AGPL-3.0-only is not allowed", None),
        ("MIT AND LicenseRef-x", "debian", None, ["LicenseRef-x"]),
        ("MIT-but-not-for-you", "site", "MIT-but-not-for-you is unknown", ["MIT-but-not-for-you"]),
        ("NOASSERTION", "conda-forge", None, []),
        ("NOASSERTION", "site", "it states no licence", []),
        ("MIT AND (", "site", "it states no licence", []),
    ],
)
def test_the_bundled_policy(licence, origin, refused, unknown):
    component = deb("a", "1", licence=licence, origin=origin)
    judged = policy.judge([component], RULES)
    assert (judged.refused.get(component.purl), judged.unknown.get(component.purl)) == (refused, unknown)
    assert judged.passed == (refused is None)


def test_an_empty_list_passes_nothing():
    assert not policy.judge([], RULES).passed


def test_a_site_declares_licences_in_its_own_policy(tmp_path):
    path = tmp_path / "policy.yml"
    path.write_text(
        "format: 1\nthreshold: low\nlicences:\n  allow: [MIT]\n  declare:\n    pkg:deb/debian/a*: MIT\n"
    )
    rules = policy.load(path).licences
    assert [policy.declared(deb(name, "1"), rules) for name in ("acme", "b")] == ["MIT", None]
    path.write_text(path.read_text() + "    pkg:deb/debian/b: MIT or or\n")
    with pytest.raises(Failure) as failure:
        policy.load(path)
    assert failure.value.findings[0].line == 7
