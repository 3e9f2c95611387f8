"""What lies under a root: folders, DICOM series, masks, and cases. Each `Layout` of cases is a file of its own."""

from importlib import import_module
from pkgutil import iter_modules

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
