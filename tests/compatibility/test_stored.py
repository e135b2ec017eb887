"""What users stored with an earlier release still opens. The samples are never edited or made again."""

from pathlib import Path

from tests.support import run_cli

STORED = Path(__file__).with_name("stored")


def test_a_site_file_of_format_1_reads():
    ran = run_cli("guest", "inventory", "--site", STORED / "site-v1/site.yml", "--json")
    assert (ran.code, ran.json["cluster"]["vip"]) == (0, "192.0.2.10")
    assert [(node["hostname"], node["address"], node["mac"]) for node in ran.json["nodes"]] == [
        (f"kcp{n}", f"192.0.2.1{n}", f"52:54:00:00:02:1{n}") for n in (1, 2, 3)
    ]
