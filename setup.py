"""Build the package from the values in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

here = Path(__file__).parent
config = ConfigParser()
config.read(here / "settings.ini", encoding="utf-8")
settings = config["DEFAULT"]
extras = {name: value.split() for name, value in config["extras"].items() if name not in settings}

setup(
    version=settings["version"],
    description=settings["description"],
    long_description=(here / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression=settings["license"],
    keywords=settings["keywords"].split(),
    packages=find_packages(include=["ldnotebook", "ldnotebook.*"]),
    package_data={"ldnotebook": ["py.typed"], "ldnotebook.report": ["*.j2"]},
    install_requires=settings["requirements"].split(),
    extras_require=extras,
    entry_points={"console_scripts": settings["console_scripts"].split()},
)
