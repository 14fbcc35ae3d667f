"""Ten mixture density networks, averaged. Each stops early on its own fifth of the rows."""

import jax
import jax.numpy as jnp
import optax

WIDTH, PARTS, STEPS, BATCH = 64, 5, 3000, 128


def log_density(layers, x, y):
    for weights, bias in layers[:-1]:
        x = jax.nn.silu(x @ weights + bias)
    shares, means, scales = jnp.split(x @ layers[-1][0] + layers[-1][1], 3, -1)
    parts = jax.scipy.stats.norm.logpdf(y[:, None], means, jnp.exp(scales) + 1e-3)
    return jax.nn.logsumexp(jax.nn.log_softmax(shares) + parts, -1)


def train(key, x, y):
    keys, sizes = jax.random.split(key, 5), [x.shape[1], WIDTH, WIDTH, 3 * PARTS]
    layers = [
        (jax.random.normal(k, (a, b)) / a**0.5, jnp.zeros(b))
        for k, a, b in zip(keys, sizes, sizes[1:])
    ]
    held, kept = jnp.split(jax.random.permutation(keys[3], len(y)), [len(y) // 5])
    optimizer = optax.adamw(optax.cosine_decay_schedule(5e-3, STEPS), weight_decay=1e-3)

    def loss(layers, rows):
        return -log_density(layers, x[rows], y[rows]).mean()

    def step(state, rows):
        updates, memory = optimizer.update(jax.grad(loss)(state[0], rows), state[1], state[0])
        return (optax.apply_updates(state[0], updates), memory), None

    def stretch(state, batches):
        state, _ = jax.lax.scan(step, state, batches)
        return state, (state[0], loss(state[0], held))

    batches = jax.random.choice(keys[4], kept, (STEPS // 25, 25, BATCH))
    _, (history, losses) = jax.lax.scan(stretch, (layers, optimizer.init(layers)), batches)
    return jax.tree.map(lambda leaf: leaf[jnp.nanargmin(losses)], history)


@jax.jit
def network_ensemble(x, y, test_x, test_y):
    x, test_x = ((v - x.mean(0)) / x.std(0) for v in (x, test_x))
    sd, (y, test_y) = y.std(), ((v - y.mean()) / y.std() for v in (y, test_y))
    keys = jax.random.split(jax.random.key(0), 10)
    scores = jax.lax.map(lambda key: log_density(train(key, x, y), test_x, test_y), keys)
    return jax.nn.logsumexp(scores, 0) - jnp.log(10 * sd)
