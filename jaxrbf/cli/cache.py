"""Keeps compiled programs between runs. Only the command line does this: an import may not."""

import os
import warnings
from pathlib import Path

import platformdirs

_CONFIGURED = "JAX_COMPILATION_CACHE_DIR"


def use_compilation_cache() -> None:
    """Call before the first computation. JAX's own environment variables take precedence."""
    import jax

    name = os.environ.get(_CONFIGURED, str(platformdirs.user_cache_path("jaxrbf", appauthor=False)))
    if not name or not jax.config.values["jax_enable_compilation_cache"]:
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "://" in name:  # a bucket, which only JAX can reach
        return
    folder = Path(name)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # The cache holds code, so whoever can write there could run it as this user.
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError(f"others can write to {folder}")
    except OSError as error:
        warnings.warn(f"Programs are not kept, so every run starts slowly: {error}.", stacklevel=2)
    else:
        jax.config.update("jax_compilation_cache_dir", name)
