"""Converted modules against torch itself."""

import copy
import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from differentiate import upstream
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import twinrl
from twinrl.backends import Adam, Function, Network, Spec, Update
from twinrl.backends.export.portable import portable_graph
from twinrl.backends.imported.network import TracedNetwork
from twinrl.backends.imported.steps import ALL_OPERATIONS
from twinrl.backends.registry import graph_writer
from twinrl.errors import NonFiniteError, UsageError


class Custom(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, obs):
        return self.function(self, obs)


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = None
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        identity = x
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.downsample is not None:
            identity = self.downsample(x)
        out += identity
        return self.relu(out)


def resnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(3, 2, 1), BasicBlock(4, 4, 1), BasicBlock(4, 8, 2)),
        *(nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(), nn.Linear(8, 5)),
    )


def activations():
    kinds = [nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(6), nn.ELU(0.7), nn.SELU()]
    kinds += [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Tanh(), nn.Sigmoid()]
    kinds += [nn.Softplus(), nn.Softplus(2), nn.Hardtanh(), nn.Hardsigmoid(), nn.Hardswish()]
    kinds += [nn.Softmax(1), nn.LogSoftmax(-1), nn.Identity(), F.gelu, F.leaky_relu, torch.tanh]
    modules = nn.ModuleList(kind for kind in kinds if isinstance(kind, nn.Module))

    def forward(m, x):
        # A row of zeros meets each kink.
        y = m.fc(x) * 4 * torch.tensor([0.0, 1, 1, 1, 1, 1]) + m.offset
        return torch.cat([f(y) for f in [*m.kinds, *kinds[len(modules) :]]], dim=1)

    return Custom(forward, fc=nn.Linear(6, 6), kinds=modules, offset=nn.Parameter(torch.zeros(6)))


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 4, (2, 3), padding="same"),
        nn.GroupNorm(2, 4),
        nn.Conv2d(4, 4, (3, 1), stride=(1, 2), padding=(1, 0), bias=False),
        nn.Conv2d(4, 3, 2, padding="valid"),
        nn.Tanh(),
        nn.LayerNorm([19, 9], elementwise_affine=False),
        nn.Flatten(),
    )


def pools():
    kinds = [nn.MaxPool2d(2), nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, count_include_pad=False)]
    kinds += [nn.AdaptiveAvgPool2d((3, None)), nn.AdaptiveAvgPool2d(4), nn.AdaptiveMaxPool2d(3)]

    def forward(m, x):
        y = m.conv(x).relu()
        pooled = [pool(y) for pool in m.pools] + [F.max_pool2d(y, (3, 2)), F.avg_pool2d(y, 5)]
        return torch.concat([torch.flatten(p, 1) for p in pooled], -1)

    return Custom(forward, conv=nn.Conv2d(3, 2, 1), pools=nn.ModuleList(kinds))


def shapes():
    def forward(m, x):
        y = m.conv(x.float().to(m.conv.weight.device) / 255.0)
        batch, channels, height, width = y.shape
        parts = [
            y.view(-1, np.prod([4, 3, 3])),
            y.view(y.size(0), -1),
            y.permute(0, 2, 3, 1).contiguous().view(batch, height * width * channels),
            torch.reshape(y.transpose(1, -1), (y.shape[0], -1)),
            y.reshape(y.shape[:1] + (channels // 2, -1)).sum(-1),  # noqa: RUF005
            y.mean(dim=(2, 3)),
            y.mean([-1, -2], keepdim=True).squeeze(-1).squeeze(2),
            torch.stack([y[:, 0, 1:3, 0], y[..., -1][:, 1, :2]], dim=-1).flatten(start_dim=1),
            y.unsqueeze(1).unflatten(2, (2, 2)).flatten(1).clone(),
        ]
        return torch.cat(parts, axis=1)

    return Custom(forward, conv=nn.Conv2d(3, 4, 8, 6))


def arithmetic():
    def forward(m, x):
        y = m.fc(m.fc((x - m.centre) / m.spread).tanh()) * m.gain
        with torch.no_grad():
            fixed = m.fc(x)
        parts = [
            1 - np.sqrt(2) * y,
            np.float32(2) / (y**2 + 1),
            torch.add(y, x, alpha=2),
            -y.abs().sub(x).div(3),
        ]
        parts += [y @ m.fc.weight.T, F.linear(y, m.fc.weight.t()), y.clamp(-0.2, float("inf"))]
        parts += [(y.square() + 1).sqrt().log().exp(), y * y.detach() * fixed / y.size(1) ** 0.5]
        return m.norm(torch.cat([*parts, m.tied(y)], 1))

    module = Custom(forward, fc=nn.Linear(6, 6), tied=nn.Linear(6, 6, bias=False))
    module.tied.weight, module.norm = module.fc.weight, nn.LayerNorm(60)
    module.gain, module.spread = nn.Parameter(torch.tensor(1.5)), torch.rand(6) + 1
    module.register_buffer("centre", torch.randn(6))
    return module


def in_place():
    def forward(m, x):
        y = m.fc(x)
        other_name, before = m.same(y), y * 1
        y += x
        y *= 2
        F.leaky_relu(y, inplace=True)
        view = (y - 1).view(-1, 6)
        view.relu_()
        return torch.cat([other_name, before, view], 1)

    return Custom(forward, fc=nn.Linear(6, 6), same=nn.Identity())


def batch_norms():
    def forward(m, x):
        y = m.twice(m.fc(m.twice(x)).tanh())
        y = m.cumulative(m.frozen(y)) + m.plain(y.view(-1, 2, 3)).flatten(1)
        return y * m.twice.running_var if m.training else y

    return Custom(
        forward,
        fc=nn.Linear(6, 6),
        twice=nn.BatchNorm1d(6, eps=0.01, momentum=0.3),
        cumulative=nn.BatchNorm1d(6, momentum=None),
        frozen=nn.Sequential(nn.BatchNorm1d(6), nn.Dropout()).eval().requires_grad_(False),
        plain=nn.BatchNorm1d(2, affine=False),
    )


def sequences():
    pools = [nn.MaxPool1d(2), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(3, 1, 1, count_include_pad=False)]
    pools += [nn.AdaptiveAvgPool1d(3), nn.AdaptiveMaxPool1d(1)]

    def forward(m, x):
        y = m.second(m.norm(m.first(x)).relu())
        return torch.cat([pool(y).flatten(1) for pool in m.pools], 1)

    first, second = nn.Conv1d(5, 3, 2, padding="same"), nn.Conv1d(3, 2, 3, 2, 1, bias=False)
    return Custom(
        forward, first=first, second=second, norm=nn.BatchNorm1d(3), pools=nn.ModuleList(pools)
    )


def embeddings():
    def forward(m, x):
        tokens = (x.abs() * 2).clamp(0, 6.5).long()
        y = m.table(tokens) + m.places(torch.arange(6)) + m.table(x.argmax(1))[:, None]
        return (y * (tokens != 0).unsqueeze(-1).to(y.dtype)).flatten(1)

    return Custom(
        lambda m, x: torch.cat([forward(m, x), m.table((x > 0).to(torch.int64)).flatten(1)], 1),
        table=nn.Embedding(7, 3, padding_idx=0),
        places=nn.Embedding(6, 3),
    )


def reductions():
    def forward(m, x):
        y = m.fc(x)
        a, b = y.chunk(2, dim=-1)
        best, where = y.max(dim=1)
        ties = y.relu().clamp(max=0.2)
        parts = [
            *(best, where.float(), torch.min(y, 2, keepdim=True).values, y.max(-1)[0]),
            *(torch.max(a, b), torch.minimum(a.relu(), b.relu()), a.maximum(b), y.unbind(1)[2]),
            *(ties.amax((1, 2), keepdim=True), ties.amin(1), y.split([1, 5], 2)[1]),
            torch.einsum("bif,bjf->bij", a, b),
            torch.einsum("...f,fg,g", y, m.fc.weight, m.fc.weight[0]),
            torch.bmm(a, b.transpose(1, 2)),
            m.token @ y.transpose(1, 2),
            torch.cat([m.token.expand(x.shape[0], -1, -1), y], 1) * m.token[0].expand_as(y)[:, :1],
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)

    return Custom(forward, fc=nn.Linear(8, 6), token=nn.Parameter(torch.randn(1, 1, 6)))


def masks():
    def forward(m, x):
        y = m.fc(x)
        low, high = x < -0.5, torch.ge(x, 0.5)
        middle = ~(low | high) & (x <= 0.3).logical_or(x.gt(0.4))
        parts = [
            y.masked_fill(middle & m.chosen, -torch.inf).softmax(1),
            torch.where(low.logical_not().logical_and(x != 0), y, 0.5) + y.where(high, -y),
            y * (low * high + middle) + (x.sum(1, keepdim=True) == 0).float(),
            torch.stack([low.any(1), high.all(dim=1)], 1).type_as(y),
        ]
        return torch.cat(parts, 1)

    module = Custom(forward, fc=nn.Linear(6, 6))
    module.register_buffer("chosen", torch.tensor([False, True] * 3))
    return module


def attention():
    def forward(m, x):
        padding = torch.cat([x[:, :1, 0] > 1e9, x[:, 1:, 0] > 0.3], 1)
        y, weights = m.plain(x, x, x, key_padding_mask=padding)
        by_time = x.transpose(0, 1)
        z = m.cross(by_time[:2], by_time[..., :3], by_time[..., 3:], attn_mask=m.future[:2])[0]
        heads = y.unflatten(2, (2, 4)).transpose(1, 2)
        attend = F.scaled_dot_product_attention
        parts = [
            *(weights, z.transpose(0, 1), attend(heads, heads * 2, heads, is_causal=True)),
            # Some of these queries have no key.
            attend(heads, heads, heads, attn_mask=(x[:, None, None, :, 1] > 1), scale=0.3),
            m.layer(y, src_key_padding_mask=padding),
            m.encoder(y, mask=m.future, is_causal=True),
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)

    layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=True)
    module = Custom(
        forward,
        plain=nn.MultiheadAttention(8, 2, batch_first=True),
        cross=nn.MultiheadAttention(8, 4, kdim=3, vdim=5, bias=False),
        layer=nn.TransformerEncoderLayer(8, 2, 12, 0.0, batch_first=True),
        encoder=nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False),
    )
    module.register_buffer("future", nn.Transformer.generate_square_subsequent_mask(5))
    return module


IMAGE, VECTOR, THINGS = (3, 20, 20), (6,), (5, 8)
MODULES = {
    resnet: IMAGE,
    activations: VECTOR,
    convolutions: IMAGE,
    pools: IMAGE,
    shapes: IMAGE,
    arithmetic: VECTOR,
    in_place: VECTOR,
    batch_norms: VECTOR,
    sequences: THINGS,
    embeddings: VECTOR,
    reductions: THINGS,
    masks: VECTOR,
    attention: THINGS,
}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


def batch_of(shape, seed=0):
    return np.random.default_rng(seed).standard_normal((5, *shape), np.float32)


def network_of(backend, body, shape):
    return Network(backend, "net", body, [Spec(shape).batched()], np.random.default_rng(0))


def acted(net, x):
    return Function(net.backend, lambda x: net(x), {"x": Spec(x.shape)})(x=x)


def update_of(net, x):
    def step(x):
        y = net(x)
        return {"loss": (y * upstream(y.shape)).sum(), "y": y}

    return Update(step, {"x": Spec(x.shape)}, [net], Adam(), rng=np.random.default_rng(5))


def assert_close(found, wanted):
    wanted = wanted.detach().numpy()
    assert_allclose(found, wanted, rtol=1e-4, atol=1e-4 * max(1, abs(wanted).max()))


@pytest.mark.parametrize("make", MODULES)
def test_outputs_gradients_and_statistics_match_torch(backend, make):
    module, shape = make(), MODULES[make]
    assert_matches_torch(network_of(backend, twinrl.from_torch(module), shape), module, shape)


def assert_matches_torch(net, module, shape):
    update = update_of(net, batch_of(shape))
    for seed in range(3):
        x = batch_of(shape, seed)
        module.zero_grad()
        y = module(torch.from_numpy(x))
        (y * torch.from_numpy(upstream(y.shape))).sum().backward()
        assert_close(update({"x": x}, lr=0)["y"], y)
    gradients, state = update.gradients(), net.state()
    dense = {id(m.weight) for m in module.modules() if isinstance(m, nn.Linear)}
    for name, parameter in module.named_parameters():
        if parameter.grad is not None:
            found = gradients.pop(f"net/module/{name.replace('.', '/')}")
            assert_close(found.T if id(parameter) in dense else found, parameter.grad)
    assert not any(gradient.any() for gradient in gradients.values())
    for name, buffer in module.named_buffers():
        if "num_batches" not in name and buffer.isfinite().all():
            assert_close(state[f"module/{name.replace('.', '/')}"], buffer)
    assert_close(acted(net, x), module.eval()(torch.from_numpy(x)))


def test_the_modules_cover_every_operation():
    steps = [s for make in MODULES for s in twinrl.from_torch(make()).description()["training"]]
    # nn.ReLU6 calls hardtanh, and the others have tests of their own.
    untested = set(ALL_OPERATIONS) - {step["op"] for step in steps}
    assert untested == {"relu6", "part", "dropout", "dropout2d"}
    assert not any(twinrl.from_torch(make()).tied_by for make in MODULES)


@pytest.mark.parametrize(
    "file_format", ["onnx", "torch", pytest.param("nnp", marks=pytest.mark.nnabla)]
)
@pytest.mark.parametrize("make", MODULES)
def test_exports_match_the_live_network(
    make_backend, exported_outputs, tmp_path, make, file_format
):
    shape, path = MODULES[make], tmp_path / f"policy.{file_format}"
    net, x = network_of(make_backend("torch"), twinrl.from_torch(make()), shape), batch_of(shape)
    update_of(net, x)({"x": x}, lr=0.01)
    graph = portable_graph(net.backend, lambda obs: net(obs), {"obs": Spec(shape)})
    graph_writer(file_format)(graph, path)
    ((whole, first),) = exported_outputs(x, path)
    assert_allclose(whole, acted(net, x), rtol=1e-4, atol=1e-5)
    assert_allclose(first, acted(net, x[:1]), rtol=1e-4, atol=1e-5)


def assert_nnb_matches(net, shape, nnb_outputs):
    x = batch_of(shape)
    update_of(net, x)({"x": x}, lr=0.01)
    graph = portable_graph(net.backend, lambda obs: net(obs), {"obs": Spec(shape)})
    graph_writer("nnb")(graph, "policy.nnb")
    expected = acted(net, x).reshape(len(x), -1)
    assert_allclose(nnb_outputs("policy.nnb", x), expected, rtol=1e-4, atol=1e-5)


# nnb has no lookup.
@pytest.mark.parametrize("make", [make for make in MODULES if make is not embeddings])
def test_nnb_matches_the_live_network(make_backend, nnb_outputs, make):
    net = network_of(make_backend("torch"), twinrl.from_torch(make()), MODULES[make])
    assert_nnb_matches(net, MODULES[make], nnb_outputs)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x) * (m.fc.weight * x[:, :1, None]).sum(2),
        lambda m, x: F.linear(x, m.fc.weight * 2),
    ],
)
def test_nnb_holds_a_weight_that_is_shared_or_computed(make_backend, nnb_outputs, forward):
    body = twinrl.from_torch(Custom(forward, fc=nn.Linear(6, 2)))
    assert_nnb_matches(network_of(make_backend("torch"), body, VECTOR), VECTOR, nnb_outputs)


@pytest.mark.parametrize(
    ("dropout", "mask_shape"),
    [
        (nn.Dropout(0.4), (5, 3, 2, 2)),
        (nn.Dropout2d(0.4, inplace=True), (5, 3, 1, 1)),
        (Custom(lambda m, x: F.dropout(x, 0.4, m.training)), (5, 3, 2, 2)),
    ],
)
def test_dropout_is_active_in_updates_alone(backend, dropout, mask_shape):
    module, x = nn.Sequential(nn.Conv2d(3, 3, 1), dropout, nn.Flatten()), batch_of((3, 2, 2))
    net = network_of(backend, twinrl.from_torch(module), x.shape[1:])
    y = module[0](torch.from_numpy(x))
    kept = torch.from_numpy(np.random.default_rng(5).random(mask_shape, np.float32) >= 0.4)
    assert_close(update_of(net, x)({"x": x}, lr=0)["y"], (y * kept / 0.6).flatten(1))
    assert_close(acted(net, x), y.flatten(1))


def test_parts_of_dicts_and_tuples_reach_their_encoders(backend):
    def forward(m, obs):
        flag = obs["pair"][1]
        flag /= 2
        encoded = [encoder(obs[key]) for key, encoder in m.encoders.items()]
        return torch.cat([*encoded, F.relu6(obs["pair"][0] * 9), obs["pair"][1]], dim=1)

    def nested(camera, vector):
        return {"camera": camera, "vector": vector, "pair": (vector * 1, vector * 3)}

    camera = nn.Sequential(nn.Conv2d(3, 2, 8, 4), nn.Flatten())
    module = Custom(forward, encoders=nn.ModuleDict({"camera": camera, "vector": nn.Linear(6, 2)}))
    body, arrays = twinrl.from_torch(module), {"a": batch_of(IMAGE), "b": batch_of(VECTOR)}
    specs = {name: Spec(x.shape) for name, x in arrays.items()}
    rng = np.random.default_rng(0)
    net = Network(backend, "net", lambda layers, *x: body(layers, nested(*x)), specs.values(), rng)
    found = Function(backend, lambda a, b: net(a, b), specs)(**arrays)
    assert_close(found, module(nested(*map(torch.from_numpy, arrays.values()))))
    with pytest.raises(UsageError, match=r"no part 'pair', only \['camera'\]"):
        network_of(backend, lambda layers, x: body(layers, {"camera": x}), IMAGE)


def test_each_network_has_its_own_copy_of_the_weights_as_they_were_at_the_call(make_backend):
    module, x = batch_norms(), batch_of(VECTOR)
    original, body = copy.deepcopy(module).eval(), twinrl.from_torch(module)
    assert [m.training for m in (module, module.twice, module.frozen)] == [True, True, False]
    nn.init.zeros_(module.fc.weight)
    first = network_of(make_backend("torch"), body, VECTOR)
    update_of(first, x)({"x": x}, lr=0.1)
    assert_close(acted(network_of(first.backend, body, VECTOR), x), original(torch.from_numpy(x)))


def test_a_description_and_weights_rebuild_the_network(backend):
    body, x = twinrl.from_torch(arithmetic()), batch_of(VECTOR)
    stored = json.loads(json.dumps(body.description(), allow_nan=False))
    rebuilt = TracedNetwork.from_description(stored)
    assert (rebuilt.name, rebuilt.description()) == ("Custom", body.description())
    net, again = network_of(backend, body, VECTOR), network_of(backend, rebuilt, VECTOR)
    again.load_state(net.state())
    assert_array_equal(acted(again, x), acted(net, x))


def test_reading_a_description_does_not_import_torch():
    code = (
        "import json, sys, twinrl; from twinrl.backends.imported.network import TracedNetwork;"
        "TracedNetwork.from_description(json.load(sys.stdin)); print('torch' in sys.modules)"
    )
    stored = json.dumps(twinrl.from_torch(resnet()).description())
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=stored, text=True) == "False\n"
    )


def places(tree):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def test_any_damage_to_a_description_is_a_usage_error_or_harmless(make_backend):
    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(2, 2))
    description, backend = twinrl.from_torch(module).description(), make_backend("torch")
    strays = [None, -1, 10**12, 0.5, "__class__", [], [1] * 70, {}, {"value": 99}, {"array": "x"}]
    refused = 0
    for container, key in places(description):
        right = container[key]
        for container[key] in strays:
            try:
                network_of(backend, TracedNetwork.from_description(description), (3, 3, 3))
            except UsageError:
                refused += 1
        container[key] = right
    assert refused > 500
    description["evaluation"][0]["op"] = "eval"
    with pytest.raises(UsageError, match="damaged: eval is not supported"):
        TracedNetwork.from_description(description)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def hooked():
    module = nn.Sequential(nn.Linear(2, 2))
    module[0].register_forward_hook(lambda *_: None)
    return module


def changes_a_view(m, x):
    y = x * 2
    y[:, :1].relu_()
    return y


def counts_calls(m, x):
    m.calls += 1
    return x


def remembers(m, x):
    m.last = x + m.last
    return m.last


@pytest.mark.parametrize(
    ("module", "said"),
    [
        (Custom(lambda m, x: m.rnn(x), rnn=nn.LSTM(2, 2)), r"LSTM is not(.|\n)*Custom.rnn"),
        (nn.Sequential(nn.Conv2d(2, 2, 3, dilation=2)), r"dilation=\[2, 2\](.|\n)*Sequential.0"),
        (nn.Conv2d(2, 2, 3, groups=2), "groups=2"),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), "pad is not"),
        (nn.MaxPool2d(2, ceil_mode=True), "ceil_mode=True"),
        (nn.Embedding(2, 2, max_norm=1), "max_norm=1"),
        (
            Custom(lambda m, x: m.a(x, x, x), a=nn.MultiheadAttention(2, 1, 0, True, True)),
            "bias_kv",
        ),
        (Custom(lambda m, x: x.to(x.argmax(1).dtype)), "type of integers"),
        (nn.BatchNorm1d(2, track_running_stats=False), "running statistics"),
        (hooked(), r"0 \(Linear\) has a hook"),
        (Custom(lambda m, x: torch.sort(x)), r"sort is not(.|\n)*test_from_torch.py:\d+: .*sort"),
        (Custom(lambda m, x: x.cumsum(1)), "cumsum is not"),
        (Custom(lambda m, x: x if x.sum() else -x), "control flow"),
        (Custom(lambda m, x: x / 2 if isinstance(x, torch.Tensor) else x), "testing the type"),
        (Custom(lambda m, x: torch.cat(list(x.values()))), "values is not"),
        (Custom(lambda m, x: x.view(len(x), -1)), r"x.shape\[0\]"),
        (Custom(lambda m, x: x.to(torch.float16)), "torch.float16"),
        (Custom(lambda m, x: x.div(2, rounding_mode="floor")), "rounding_mode"),
        (Custom(lambda m, x: torch.add(x, 1, out=x)), "'out'"),
        (Custom(lambda m, x: (x, x)), "one tensor"),
        (Custom(lambda m, x: F.dropout(x)), "training=self.training"),
        (Custom(lambda m, x: x + torch.randn(2)), "random numbers"),
        (Custom(lambda m, x: x if random.random() < 2 else -x), "random numbers"),
        (Custom(lambda m, x: Reversed.apply(x)), "autograd.Function"),
        (Custom(lambda m, x, apply=Reversed.apply: apply(x)), "autograd.Function"),
        (Custom(lambda m, x: m.fc[0](x), fc=[nn.Linear(2, 2)]), "registered as a submodule"),
        (Custom(lambda m, x: x * next(m.parameters()).sum(), fc=nn.Linear(2, 2)), "attribute"),
        (Custom(lambda m, x: m.w.add_(x), w=nn.Parameter(torch.ones(2))), "changes a parameter"),
        (Custom(changes_a_view), "through a view, by relu_"),
        (Custom(counts_calls, calls=0), "changes calls"),
        (Custom(lambda m, x: m.calls.append(1) or x, calls=[]), "changes calls"),
        (Custom(lambda m, x: torch.as_tensor(x)), "a new tensor"),
        (Custom(remembers, last=torch.zeros(2)), "earlier call"),
    ],
)
def test_what_cannot_be_converted_is_tied_to_torch_by_name(module, said):
    assert re.search(said, twinrl.from_torch(module).tied_by)


@pytest.mark.parametrize(
    ("module", "said"),
    [
        (nn.LazyLinear(2), "call the module once"),
        (nn.Linear, "an instance"),
        (Custom(counts_calls, calls=0), "changes calls"),
        (Custom(lambda m, x: x * random.random()), "random numbers"),
        (Custom(remembers, last=torch.ones(6)), "something else each time"),
        (Custom(lambda m, x: (x, x)), "several tensors"),
    ],
)
def test_what_could_not_train_or_resume_as_it_is_is_refused(make_backend, module, said):
    with pytest.raises(UsageError, match=said):
        network_of(make_backend("torch"), twinrl.from_torch(module), VECTOR)


def unconvertible():
    def forward(m, x):
        y = m.rnn(m.conv(x[:, None]).relu_().view(len(x), 4, -1))[0][:, -1]
        return Reversed.apply(m.norm(m.fc(y)).cumsum(1))

    layers = {"conv": nn.Conv2d(1, 4, 2, dilation=2), "rnn": nn.GRU(18, 5, batch_first=True)}
    layers |= {"fc": nn.Linear(5, 3), "norm": nn.BatchNorm1d(3), "unused": nn.Linear(1, 1)}
    return Custom(forward, **layers)


def test_a_tied_module_has_its_own_outputs_gradients_and_statistics(make_backend):
    module = unconvertible()
    net = network_of(make_backend("torch"), twinrl.from_torch(module), THINGS)
    assert_matches_torch(net, module, THINGS)
    assert net.state()["module/norm/num_batches_tracked"] == 3


def test_an_index_outside_an_embedding_stops_training(backend):
    body = twinrl.from_torch(Custom(lambda m, x: m.e(x.long()).sum(1), e=nn.Embedding(3, 2)))
    x = np.array([[0, 3]], np.float32)
    with pytest.raises(NonFiniteError):
        update_of(network_of(backend, body, (2,)), x)({"x": x}, lr=0.1)


@pytest.mark.parametrize(
    ("module", "shape", "said"),
    [
        (nn.Sequential(nn.Linear(4, 2)), VECTOR, r"Sequential.0 \(Linear\): it takes 4 features"),
        (resnet(), (1, 20, 20), r"takes \(batch, 3, height, width\), not \(1, 1, 20, 20\)"),
        (nn.Conv2d(3, 2, 3), IMAGE, r"must return \(batch, features\)"),
        (Custom(lambda m, x: x.view(-1, 3)), VECTOR, r"it returns \(2, 3\)"),
        (Custom(lambda m, x: x["camera"]), VECTOR, "has no parts"),
    ],
)
def test_an_observation_that_does_not_fit_is_explained(make_backend, module, shape, said):
    with pytest.raises(UsageError, match=said):
        network_of(make_backend("torch"), twinrl.from_torch(module), shape)
