"""Map the repository's directories onto packages whose names cannot clash with a user's own."""

from setuptools import find_packages, setup

MAPPED = {
    "hammer": "models/hammer",
    "cscl": "models/cscl",
    "sgs.configs": "configs",
    "sgs.checkpoints": "checkpoints",
}

setup(
    packages=[*find_packages(include=["sgs", "sgs.*"]), *MAPPED],
    package_dir={"sgs": "sgs", **MAPPED},
    package_data={
        "": ["py.typed", "*.yaml", "*.json", "*.md", "*.txt", "*.safetensors", "templates/*"],
        "sgs.checkpoints": ["hammer-small/*"],
    },
)
