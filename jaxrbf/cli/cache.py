"""Keeps compiled programs between runs. Only the command line does this: an import may not."""

import os
import warnings

import platformdirs

_CONFIGURED = "JAX_COMPILATION_CACHE_DIR"


def use_compilation_cache() -> None:
    """Call before the first computation. JAX's own environment variables take precedence."""
    import jax

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if _CONFIGURED in os.environ:
        return
    folder = platformdirs.user_cache_path("jaxrbf", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # The cache holds machine code, so whoever can write there could run code as this user.
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError(f"others can write to {folder}")
    except OSError as error:
        warnings.warn(f"Compiled programs are not kept, so every run starts slowly: {error}.", stacklevel=2)
    else:
        jax.config.update("jax_compilation_cache_dir", str(folder))
