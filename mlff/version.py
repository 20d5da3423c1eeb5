"""The version that pyproject.toml gave when the package was installed."""


def installed_version() -> str:
    from importlib import metadata  # slow to import, and few commands need it

    try:
        return metadata.version("mlff")
    except metadata.PackageNotFoundError:  # a source folder that was never installed
        return "unknown"
