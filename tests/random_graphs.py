"""What random graphs are made of."""

from twinrl.backends import ops

# Each takes two earlier (N, N) tensors and gives another.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract row": lambda a, b: a - b[:1],
    "multiply": lambda a, b: ops.tanh(a) * b,
    "divide": lambda a, b: a / (ops.square(b) + 1),
    "matmul": lambda a, b: ops.tanh(a) @ b.transpose(1, 0),
    "dense": lambda a, b: ops.dense(ops.tanh(a), b, a[0]),
    "dense relu": lambda a, b: ops.relu(ops.dense(ops.tanh(a), b, b[-1])),
    "conv": lambda a, b: ops.conv2d(a[None, None], ops.tanh(b)[None, None, :1, :1], b[0, :1])[0, 0],
    "exp": lambda a, b: ops.exp(ops.cos(a)),
    "log": lambda a, b: ops.log(ops.sqrt(a * a + 1)),
    "log_softmax": lambda a, b: ops.log_softmax(a, axis=0),
    "stop_gradient": lambda a, b: a + ops.stop_gradient(b),
    "centre": lambda a, b: a - b.mean(axis=1, keepdims=True),
    "total": lambda a, b: a + ops.tanh(b.sum()),
    "max": lambda a, b: a + b.max(axis=0, keepdims=True),
    "clip": lambda a, b: ops.clip(a, -0.37, 0.83),
    "huber": lambda a, b: ops.huber(a - b),
    "concatenate": lambda a, b: ops.concatenate([a, b], axis=1)[:, 1 : 1 + a.shape[1]],
    "reshape": lambda a, b: a.reshape(-1).reshape(*a.shape),
}
