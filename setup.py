"""Install the top-level folders under one namespace, so that no bare `core` lands in site-packages."""

from setuptools import find_packages, setup

FOLDERS = [
    *("api", "builder", "cli", "configure", "core", "elements", "evidence"),
    *("inventory", "profiles", "qualify", "rollout", "seed"),
]

setup(
    package_dir={f"omnia_guest.{folder}": folder for folder in FOLDERS},
    packages=[f"omnia_guest.{name}" for name in find_packages() if name.partition(".")[0] in FOLDERS],
    package_data={"": ["**/*", "**/.*"]},
    exclude_package_data={"": ["*.pyc"]},
    include_package_data=False,
)
