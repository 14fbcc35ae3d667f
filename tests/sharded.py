"""Run by test_devices.py: sharded input gives what whole input gives.

python sharded.py DEVICES [ADDRESS PROCESS]
"""

import re
import sys

import jax
import numpy as np
import reference as ref
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxcde as cde

N = 1208
X, Y = (column.astype("f4") for column in ref.data(N))


def sharded(array, kind):
    mesh = jax.make_mesh((2, jax.device_count() // 2), ("a", "b"), (kind, kind))
    sharding = NamedSharding(mesh, PartitionSpec(("a", "b")))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def plainly(x, y):
    model = cde.fit(x, y, cde.double_kernel)
    draws = cde.bootstrap(jax.random.key(0), model, lambda m: cde.mean(m, 0.5), 20)
    return model.bandwidths, cde.log_pdf(model, x, y), cde.quantile(model, X[:13], 0.3), draws


def on_batches(x, y):
    model = cde.fit(x, y, cde.adaptive_kernel, max_steps=3)
    return model.bandwidths["x"]


def on_a_lattice(x, y):
    model = cde.double_kernel(x, y, engine="lattice")
    return cde.loo_loss(model.params, model)


@jax.jit
def traced(x, y):
    def loss(y):
        model = cde.double_kernel(x, y)
        return cde.loo_loss(model.params, model)

    return jax.value_and_grad(loss)(y)


def check(function, kind):
    found, expected = function(sharded(X, kind), sharded(Y, kind)), function(X, Y)
    found = jax.tree.map(
        lambda a: jax.device_put(a, a.sharding.update(spec=PartitionSpec())), found
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, 5e-3, 1e-5), found, expected)


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    if together := sys.argv[2:]:
        jax.distributed.initialize(
            together[0], 2, int(together[1]), coordinator_bind_address=together[0]
        )

    check(plainly, AxisType.Explicit)
    if not together:
        for function in (traced, on_batches, on_a_lattice):
            check(function, AxisType.Auto)
        check(traced, AxisType.Explicit)

    model = cde.double_kernel(sharded(X, AxisType.Auto), sharded(Y, AxisType.Auto))
    program = jax.jit(jax.grad(cde.loo_loss)).lower(model.params, model).compile().as_text()
    shapes = [shape.split(",") for shape in re.findall(r"f32\[([\d,]+)\]", program)]
    assert "all-gather" in program
    assert max(np.prod(np.int64(shape)) for shape in shapes) <= N * N / jax.device_count()
    print("same")
