"""Running the library's programs on a caller's mesh of devices.

On a mesh, JAX writes into each array's type how it is spread, and checks that a loop or a branch keeps that
type. A fit's loops start from constants and go on with the data, so the types are set aside at its edge.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec, auto_axes, get_abstract_mesh


def on_any_mesh(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for a function that has no collectives.

    Along explicit axes, as `jax.make_mesh` makes them, the compiler places the work, and every device gets
    the whole result. Inside `jax.shard_map`, each device works on its own arguments.
    """
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arguments)]
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in types))
    if varying:
        function = _on_each_device(function, varying)
    for mesh in (get_abstract_mesh(), *(aval.sharding.mesh for aval in types)):
        if mesh.explicit_axes:
            whole = NamedSharding(mesh, PartitionSpec())
            return auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)(*arguments)
    return function(*arguments)


def _on_each_device(function: Callable[..., Any], varying: frozenset) -> Callable[..., Any]:
    def unmarked(value: Any) -> Any:
        # The derivative in an argument that the devices share is the sum of theirs, which `pcast` sees to.
        shared = tuple(sorted(varying - jax.typeof(value).manual_axis_type.varying))
        return _marked.bind(lax.pcast(value, shared, to="varying"), varying=frozenset())

    def on_device(*arguments: Any) -> Any:
        results = function(*jax.tree.map(unmarked, arguments))
        return jax.tree.map(lambda value: _marked.bind(value, varying=varying), results)

    return on_device


def _marked_type(aval: Any, varying: frozenset) -> Any:
    sharding = aval.sharding.update(mesh=get_abstract_mesh())  # a constant's type has no mesh yet
    return aval.update(sharding=sharding, manual_axis_type=ManualAxisType(varying=varying))


def _transposed(change: Any, value: Any, varying: frozenset) -> list[Any]:
    return [_marked.bind(change, varying=value.aval.manual_axis_type.varying)]


# A value, with the axes along which its type says that it varies. Unlike `pcast`, it never communicates.
_marked = Primitive("marked")
_marked.def_abstract_eval(_marked_type)
mlir.register_lowering(_marked, lambda _, value, varying: [value])
ad.deflinear2(_marked, _transposed)
batching.defvectorized(_marked)
