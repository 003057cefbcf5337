"""Fills the kernel cache on disk, for an image build or a test run: `python -m marketrank.cli.warm_up [DOMAIN,...]`."""

import sys
import tempfile
from pathlib import Path

from ..streams.domains import create_registry, load_settings
from ..streams.engine.embedded_runtime import open_store
from ..streams.engine.warm_up import warm_up_kernels

if __name__ == "__main__":
    settings = load_settings(None, {}, [f"domains={names}" for names in sys.argv[1:]])
    with tempfile.TemporaryDirectory() as state_directory, open_store(Path(state_directory)) as store:
        warm_up_kernels(store, settings, create_registry(settings))
