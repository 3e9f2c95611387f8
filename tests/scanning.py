"""A scan whose options are given one by one."""

from medkin.data.layouts import scan as module
from medkin.data.options import DataOptions


def scan(root, mask_pattern=None, include=(), exclude=(), cache=None, version=2, **options):
    options |= {"mask_pattern": mask_pattern, "include": list(include), "exclude": list(exclude)}
    return module.scan(root, DataOptions(reader_version=version, **options), cache)
