"""The ops of the fluid dialect. Importing a module registers the ops that it defines."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
