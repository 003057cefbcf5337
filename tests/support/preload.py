"""Imported once by the fork server, so that every forked command finds the modules and the kernels loaded.

Nothing here may start a thread or open RocksDB, because a fork copies neither. `marketrank.cli` is left out, because
its consoles read the environment when they are imported.
"""

import gc
import importlib
import pkgutil
import sys

from numba.core.dispatcher import Dispatcher

for library_name in ("pyarrow.parquet", "pytest", "rich.progress", "rich.table", "sklearn.linear_model", "typer"):
    importlib.import_module(library_name)

for package_name in ("marketrank.models", "marketrank.streams.domains", "marketrank.streams.web"):
    for module_info in pkgutil.walk_packages(importlib.import_module(package_name).__path__, f"{package_name}."):
        importlib.import_module(module_info.name)

product_modules = [module for name, module in sys.modules.items() if name.startswith("marketrank.")]
kernels = {value for module in product_modules for value in vars(module).values() if isinstance(value, Dispatcher)}
for kernel in kernels:
    # numba has no public way to list the signatures that are cached on disk.
    for signature, *_ in kernel._cache._cache_file._load_index():
        kernel.compile(signature)

# A collection in a forked process would otherwise copy every page that holds these objects.
gc.freeze()
