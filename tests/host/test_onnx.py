"""Real exports against ONNX Runtime, and what is refused. tools/export_fixtures.py wrote PyTorch's."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import rawfuse as rf

FIXTURES = Path(__file__).parents[1] / "fixtures" / "pytorch"
EXPORTS = sorted(FIXTURES.glob("*.onnx"))

_ACTIVATIONS = "GELU GELU SiLU Mish Softplus Softsign Hardswish Hardsigmoid Clamp ELU CELU SELU LeakyReLU PReLU"
LAYERS = {
    "activations": " ".join(f"Linear {name}" for name in _ACTIVATIONS.split()) + " LogSoftmax",
    "block": "Residual Linear GELU Linear LayerNorm Residual Gated Linear SiLU Linear Linear",
    "twins": "Linear LayerNorm Tanh LayerNorm LayerNorm",
    "norms": "Linear PReLU BatchNorm GroupNorm LayerNorm RMSNorm Linear",
    "images": "GroupNorm InstanceNorm BatchNorm BatchNorm ReLU Mean Linear",
    "reshapes": "Linear Flatten Linear MaxPool1d AvgPool1d Linear Flatten",
    "single": "Flatten Linear MaxPool1d GroupNorm",
    "glu": "Gated Linear Linear Sigmoid Softplus Pointwise",
    "measuring": "BatchNorm",
}


def kinds(model):
    return " ".join(type(layer).__name__ for _, layer in model.walk() if not isinstance(layer, rf.Sequential))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def runtime(source):
    session = onnxruntime.InferenceSession(source if isinstance(source, Path) else source.SerializeToString())
    (port,) = session.get_inputs()
    return lambda x: session.run(None, {port.name: x})[-1], [
        size if isinstance(size, int) else 2 for size in port.shape
    ]


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_pytorch_export(path):
    model, name = rf.from_onnx(path), path.stem.split("-")[0]
    assert kinds(model) == LAYERS[name]
    assert not any(layer.training for _, layer in model.walk())
    if path.stem == "measuring-script14":  # which ONNX Runtime cannot run
        path = path.with_stem("measuring-dynamo20")
    theirs, (batch, *rest) = runtime(path)
    x = 2 * normal(5 * batch, *rest)
    each_batch = np.concatenate([theirs(part) for part in np.split(x, 5)])
    for rows in [batch] if name == "measuring" else [1, batch, len(x) - 1]:
        np.testing.assert_allclose(model(x[:rows]), each_batch[:rows], rtol=2e-5, atol=2e-6, strict=True)


def test_the_fixtures_have_what_exporters_are_known_for():
    graphs = [onnx.load(path, load_external_data=False).graph for path in EXPORTS]
    assert {"Identity", "Erf", "Where", "Shape", "Gather", "Concat", "Reciprocal", "Squeeze", "Tile"} <= {
        node.op_type for graph in graphs for node in graph.node
    }
    assert any(tensor.external_data for graph in graphs for tensor in graph.initializer)


def test_external_data_must_be_there(tmp_path):
    path = FIXTURES / "single-dynamo20.onnx"
    assert kinds(rf.from_onnx(onnx.load(path))) == LAYERS["single"]
    with pytest.raises(ValueError, match="was not loaded; pass the model's path"):
        rf.from_onnx(onnx.load(path, load_external_data=False))
    with pytest.raises(ValueError, match=r"external data .*single-dynamo20\.onnx\.data"):
        rf.from_onnx(shutil.copy(path, tmp_path))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("labels", [[0, 1, 2], ["no", "yes"], ["a", "b", "c", "d"]])
def test_a_scikit_learn_classifier_gives_its_probabilities(labels, zipmap):
    x, pipeline = 5 + 3 * normal(60, 5), make_pipeline(StandardScaler(), MLPClassifier((7, 4), "tanh", random_state=0))
    with warnings.catch_warnings(action="ignore"):
        proto = to_onnx(pipeline.fit(x, np.resize(labels, len(x))), x[:1], options={"zipmap": zipmap})
    y, theirs = rf.from_onnx(proto)(x), runtime(proto)[0](x)
    np.testing.assert_allclose(y, [list(row.values()) for row in theirs] if zipmap else theirs, atol=1e-6)
    np.testing.assert_allclose(y, pipeline.predict_proba(x), atol=1e-6)


@pytest.mark.parametrize(("scaler", "dtype"), [(StandardScaler, "f"), (StandardScaler, "d"), (MinMaxScaler, "f")])
@pytest.mark.parametrize("targets", [1, 3])
def test_a_scikit_learn_regressor_gives_samples_by_targets(scaler, dtype, targets):
    x, pipeline = (5 + 3 * normal(60, 5)).astype(dtype), make_pipeline(scaler(), MLPRegressor(hidden_layer_sizes=6))
    with warnings.catch_warnings(action="ignore"):
        proto = to_onnx(pipeline.fit(x, normal(60, targets)), x[:1])
    y = rf.from_onnx(proto)(x)
    for theirs in (pipeline.predict(x), runtime(proto)[0](x)):
        np.testing.assert_allclose(y, theirs.reshape(60, targets), atol=2e-6, strict=True)


def graph(body, shape="n, 4", outputs="float[] y", opset=18):
    """In ONNX's text form, with a weight w of 4 by 4."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> g (float[{shape}] x) => ({outputs}) {{ {body} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(4, 4), "w"))
    return model


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, w)  y = Sub(h, x)",
        "h = MatMul(x, w)  e = Exp(h)  y = Div(x, e)",
        "a = Sin(x)  b = Tanh(x)  c = Add(a, b)  y = Max(c, x)",
        "c = Constant<value_float = 1.702>()  a = Mul(x, c)  s = Sigmoid(a)  y = Mul(x, s)",
        "c = Constant<value_float = 0.5>()  a = Less(x, c)  b = Less(c, x)  k = Or(a, b)  y = Where(k, c, x)",
        "c = Constant<value_float = 0.0>()  a = Equal(x, c)  k = Not(a)  y = Cast<to = 1>(k)",
        "c = Constant<value_float = 0.5>()  a = Less(c, x)  f = Cast<to = 1>(a)  y = Add(f, f)",
        """c = Constant<value_float = 0.5>()  d = Neg(c)  a = Less(c, x)  b = Less(d, x)
           f = Cast<to = 1>(a)  g = Cast<to = 1>(b)  y = Add(f, g)""",
        "s = Shape(x)  z = ConstantOfShape(s)  y = Max(x, z)",
        "s = Shape(x)  v = ReduceMax<keepdims = 0>(w)  e = Expand(v, s)  y = Mul(x, e)",
        "c = Constant<value_float = 2.0>()  h = MatMul(x, w)  d = Div(x, c)  y = Sub(d, h)",
        "a = Constant<value_ints = [1]>()  r = ReduceL2<keepdims = 0>(x, a)  u = Unsqueeze(r, a)  y = Div(x, u)",
        """a = Constant<value_ints = [1]>()  b = Constant<value_ints = [-1, -2]>()
           u = Unsqueeze(x, a)  m = ReduceMean(u, b)  y = Squeeze(m, a)""",
        "a = Constant<value_ints = [1]>()  b = Constant<value_ints = [99]>()  h = MatMul(x, w)  y = Slice(h, a, b, a)",
        "t = Transpose(w)  y = Gemm<alpha = 0.5, beta = 2.0>(x, t, x)",
        "a = Constant<value_ints = [0]>()  m = ReduceMean(x, a)  y = Sub(x, m)",
        "s = Shape<start = 1>(x)  f = Cast<to = 1>(s)  y = Div(x, f)",
        "p = Constant<value_ints = [0, 0, 0, 0]>()  y = Pad(x, p)",
        """s = Shape<start = 1>(x)  one = Constant<value_ints = [1]>()  c = Equal(s, one)
           y = If(c) <then_branch = a () => (float[] t) { t = Neg(x) },
                      else_branch = b () => (float[] e) { e = Exp(x) }>""",
    ],
)
def test_other_graphs(body):
    x = normal(7, 4)
    np.testing.assert_allclose(rf.from_onnx(graph(body))(x), runtime(graph(body))[0](x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, w)  s = Squeeze(h)  y = Softmax<axis = 0>(s)",
        "a = Constant<value_ints = [0]>()  s = Squeeze(x, a)  h = MatMul(s, w)  y = ArgMax<keepdims = 0>(h)",
        "a = Constant<value_ints = [0]>()  s = Squeeze(x, a)  m = ReduceMean(s)  d = Sub(s, m)  y = Unsqueeze(d, a)",
        "a = Constant<value_ints = [-1]>()  s = Reshape(x, a)  h = MatMul(s, w)  y = LogSoftmax(h)",
        "h = MatMul(x, w)  i = Constant<value_int = 0>()  c = Gather<axis = 1>(h, i)  y = Squeeze(c)",
        "s = Squeeze(x)  e = Sigmoid(s)  m = Mul(x, e)  y = Softmax<axis = 1>(m)",
    ],
)
def test_a_graph_for_one_sample_takes_many_one_by_one(body):
    x, proto = normal(7, 4), graph(body, "1, 4", "int64[] y" if "ArgMax" in body else "float[] y")
    theirs = runtime(proto)[0]
    np.testing.assert_allclose(rf.from_onnx(proto)(x).ravel(), np.ravel([theirs(row[None]) for row in x]), 1e-5, 1e-6)


def test_a_comparison_takes_its_constant_exactly():
    proto = graph(
        "c = Constant<value_float = -999.9>()  z = Constant<value_float = 0.0>()  e = Equal(x, c)  y = Where(e, z, x)"
    )
    assert rf.from_onnx(proto)(np.float32([[-999.9, 1, 2, 3]])).tolist() == [[0, 1, 2, 3]]


def test_a_length_may_vary_too():
    body = "s = Shape(x)  r = Constant<value_ints = [-1, 4]>()  f = Reshape(x, r)  h = MatMul(f, w)  y = Reshape(h, s)"
    proto, x = graph(body, "n, length, 4"), normal(3, 5, 4)
    np.testing.assert_allclose(rf.from_onnx(proto)(x), runtime(proto)[0](x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (graph("h = Relu(x)  [conv1] c = Conv(h, w)  y = Relu(c)"), "Conv node 'conv1': rawfuse has no layer"),
        (graph("y = Transpose(x)"), "Transpose node 0: rawfuse has no layer"),
        (graph("y = MatMul(w, x)", "4, 4"), "MatMul node 0: its first input must come from the graph's input"),
        (graph("a = MatMul(x, w)  b = Relu(x)  y = Add(a, b)"), "Add node 2: of two branches"),
        (graph("e = Erf(x)  y = Mul(x, e)"), "Erf node 0: layers have erf only as part of GELU"),
        (
            graph("s = Shape<end = 1>(x)  f = Cast<to = 1>(s)  y = Div(x, f)"),
            "Div node 2: its input 1 must be a constant",
        ),
        (
            graph("s = Constant<value_ints = [-1, 2, 2]>()  [split] r = Reshape(x, s)  y = Softmax(r)"),
            "Softmax node 2: Reshape node 'split' splits or adds an axis",
        ),
        (graph("y = MatMul(x, w)", "n, k"), r"wants 4 features on the last axis, got shape \(batch, size 1\)"),
        (graph("y = Relu(nowhere)"), "Relu node 0: nothing gives 'nowhere'"),
        (graph("y = Identity(w)"), "Identity node 0: it does not depend on the graph's input"),
        (
            graph("y = Relu(x)  z = Exp(x)", outputs="float[] y, float[] z"),
            r"one output, and this graph has \['y', 'z'\]",
        ),
        (graph("y = Relu(x)", opset=6), "opset 6, and from_onnx reads 7 and later"),
        (onnx.ModelProto(), "this graph has none"),
    ],
)
def test_refusal(proto, message):
    with pytest.raises(ValueError, match=message):
        rf.from_onnx(proto)


def test_a_file_that_is_not_onnx(tmp_path):
    (cut := tmp_path / "cut.onnx").write_bytes(EXPORTS[0].read_bytes()[:500])
    with pytest.raises(ValueError, match=r"cut\.onnx is not a whole ONNX file"):
        rf.from_onnx(cut)
    with pytest.raises(FileNotFoundError):
        rf.from_onnx(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match=r"wants a path or an onnx\.ModelProto, got bytes"):
        rf.from_onnx(b"")
