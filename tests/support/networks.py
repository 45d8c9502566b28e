"""Small transformer and quantized networks, spelled as exporters spell them."""

import numpy as np
from onnxruntime import quantization

from tests.support.graphs import f32, parse, save

TOKENS, WIDTH = 12, 32
LOWEST = float(np.finfo(np.float32).min)
MASKS = {
    "none": "masked = Identity(logits)",
    "stored": "masked = Add(logits, causal)",
    "computed": "hide = Sub(one, keep) bias = Mul(hide, lowest) masked = Add(logits, bias)",
    "filled": "hide = Less(keep, one) masked = Where(hide, lowest, logits)",
    "infinite": "hide = Less(keep, one) m = Where(hide, minus_inf, zero) masked = Add(logits, m)",
}
NORMS = {
    "fused": "n = LayerNormalization(r, gain, shift)",
    "divided": """mean = ReduceMean<axes=[-1]>(r) centred = Sub(r, mean) squares = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(squares) safe = Add(variance, tiny) spread = Sqrt(safe)
        unit = Div(centred, spread) scaled = Mul(unit, gain) n = Add(scaled, shift)""",
    "multiplied": """mean = ReduceMean<axes=[-1]>(r) centred = Sub(r, mean)
        squares = Mul(centred, centred) variance = ReduceMean<axes=[-1]>(squares)
        safe = Add(variance, tiny) spread = Sqrt(safe) inverse = Reciprocal(spread)
        unit = Mul(centred, inverse) scaled = Mul(unit, gain) n = Add(scaled, shift)""",
}
GELUS = {
    "erf": "g1 = Div(h, root2) g2 = Erf(g1) g3 = Add(g2, one) g4 = Mul(h, g3) g = Mul(g4, half)",
    "tanh": """g1 = Pow(h, three) g2 = Mul(g1, cubic) g3 = Add(h, g2) g4 = Mul(g3, slope)
        g5 = Tanh(g4) g6 = Add(g5, one) g7 = Mul(h, g6) g = Mul(g7, half)""",
}


def named(text, **constants):
    """A model whose nodes have their outputs' names."""
    model = parse(text, **constants)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def transformer(mask="infinite", norm="fused", gelu="erf"):
    """One block, and its input. The second image has every token masked."""
    random = np.random.default_rng(0)
    guard = "lost = IsNaN(p) w = Where(lost, zero, p)" if mask == "infinite" else "w = Identity(p)"
    body = f"""
        q0 = MatMul(x, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
        k0 = MatMul(x, wk) k1 = Reshape(k0, heads) k = Transpose<perm=[0,2,3,1]>(k1)
        v0 = MatMul(x, wv) v1 = Reshape(v0, heads) v = Transpose<perm=[0,2,1,3]>(v1)
        qk = MatMul(q, k) logits = Div(qk, four) {MASKS[mask]} p = Softmax(masked) {guard}
        a = MatMul(w, v) a1 = Transpose<perm=[0,2,1,3]>(a) a2 = Reshape(a1, tokens)
        o = MatMul(a2, wo) r = Add(o, x) {NORMS[norm]} h = MatMul(n, w1) {GELUS[gelu]}
        y = MatMul(g, w2)"""
    constants = {
        **{f"w{name}": random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for name in "qkvo12"},
        **{"heads": [2, TOKENS, 2, WIDTH // 2], "tokens": [2, TOKENS, WIDTH]},
        **{"gain": random.uniform(0.5, 2, WIDTH), "shift": random.normal(size=WIDTH)},
        **{"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "four": 4.0},
        **{"tiny": 1e-12, "root2": 2**0.5, "cubic": 0.044715, "slope": 0.79788},
        **{"lowest": LOWEST, "minus_inf": -np.inf},
        "causal": np.triu(np.full((TOKENS, TOKENS), LOWEST), 1),
    }
    shape = f"float[2,{TOKENS},{WIDTH}]"
    text = f"({shape} x, float[2,1,1,{TOKENS}] keep) => ({shape} y) {{ {body} }}"
    model = named(text, **{name: value for name, value in constants.items() if name in body})
    keep = f32([np.arange(TOKENS) < 7, np.zeros(TOKENS)])[:, None, None]
    return model, {"x": f32(random.normal(size=(2, TOKENS, WIDTH))), "keep": keep}


def small_detr(hidden=0, pooled=True, refines=False):
    """As transformers exports it for a fixed size: positions, a mask that hides so many tokens, and
    a guard. With `refines`, its boxes go back into it."""
    random = np.random.default_rng(0)
    pool = "MaxPool" if pooled else "AveragePool"
    back = "at = MatMul(boxes, wp) again = Add(at, n) last = MatMul(again, wo)" * refines
    body = f"""
        features = Conv<strides=[2,2]>(x, wx)
        maps = {pool}<kernel_shape=[2,2], strides=[2,2]>(features)
        projected = Conv(maps, wm) flat = Reshape(projected, rows) t = Transpose<perm=[0,2,1]>(flat)
        places = CumSum(ones, axis) angles = Mul(places, rates) positions = Sin(angles)
        placed = Add(t, positions) q = MatMul(placed, wq) k0 = MatMul(placed, wk) v = MatMul(t, wv)
        k = Transpose<perm=[0,2,1]>(k0) qk = MatMul(q, k) scaled = Div(qk, four)
        hide = LessOrEqual(places, hidden) mask = Where(hide, minus_inf, zero)
        masked = Add(scaled, mask) p = Softmax(masked) lost = IsNaN(p) w = Where(lost, zero, p)
        a = MatMul(w, v) r = Add(a, t) n = LayerNormalization(r, gain, shift)
        b = MatMul(n, wb) sides = Add(b, bb) boxes = Sigmoid(sides) {back}
        c = MatMul({"last" if refines else "n"}, wc) logits = Add(c, bc)"""
    shapes = {f"w{name}": (WIDTH, WIDTH) for name in "qkvo"} | {"wm": (WIDTH, WIDTH, 1, 1)}
    shapes |= {"wx": (WIDTH, 3, 2, 2), "wb": (WIDTH, 4), "wc": (WIDTH, 5), "wp": (4, WIDTH)}
    shapes |= {"rates": WIDTH, "shift": WIDTH, "bb": 4, "bc": 5}
    constants = {name: random.normal(0, WIDTH**-0.5, shape) for name, shape in shapes.items()}
    constants |= {
        "ones": np.ones((64, 1)),
        "axis": 0,
        "rows": [1, WIDTH, 64],
        "gain": np.ones(WIDTH),
    }
    constants |= {"four": 4.0, "zero": 0.0, "hidden": float(hidden), "minus_inf": -np.inf}
    text = f"(float[1,3,32,32] x) => (float[1,64,5] logits, float[1,64,4] boxes) {{ {body} }}"
    model = named(text, **{name: value for name, value in constants.items() if name in body})
    return model, {"x": f32(random.random((1, 3, 32, 32)))}


def box_embedding(numbers=4, heads=8):
    """A sine and a cosine of each of a box's numbers, as in RF-DETR, before so many heads."""
    random = np.random.default_rng(0)
    body = "pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
    constants = {"rates": [1.0, 5.0], "last": [3], "rows": [1, 16, 4]}
    for i in range(numbers):
        body += f"""
            number{i} = Gather<axis=2>(boxes, at{i}) angles{i} = Mul(number{i}, rates)
            sin{i} = Sin(angles{i}) cos{i} = Cos(angles{i})
            even{i} = Unsqueeze(sin{i}, last) odd{i} = Unsqueeze(cos{i}, last)
            stack{i} = Concat<axis=3>(even{i}, odd{i}) pair{i} = Reshape(stack{i}, rows)"""
        constants[f"at{i}"] = [i]
    body += f" embedded = Concat<axis=2>({', '.join(f'pair{i}' for i in range(numbers))})"
    body += " h = MatMul(embedded, w) n = LayerNormalization(h, gain)"
    constants |= {"w": random.normal(0, 0.25, (4 * numbers, 16)), "gain": np.ones(16)}
    for i in range(heads):
        body += f" shift{i} = MatMul(n, w{i}) y{i} = Add(boxes, shift{i})"
        constants[f"w{i}"] = random.normal(0, 0.01, (16, 4))
    outputs = "".join(f", float[1,16,4] y{i}" for i in range(heads))
    model = named(
        f"(float[1,16,4] boxes, float[1,4,8,8] x) => (float[1,4,4,4] pooled{outputs}) {{ {body} }}",
        **constants,
    )
    return model, {"boxes": f32(random.random((1, 16, 4))), "x": f32(random.random((1, 4, 8, 8)))}


IMAGE = {"x": f32(np.random.default_rng(1).random((1, 16, 16, 16)))}
SYMMETRIC = {"op_types_to_quantize": ["Conv"], "extra_options": {"ActivationSymmetric": True}}


def quantized(**options):
    """Convolutions around a LeakyRelu and a MaxPool, through onnxruntime's quantizer."""
    random = np.random.default_rng(0)
    model = named(
        """(float[1,16,16,16] x) => (float[1,16,8,8] y) {
            a = Conv(x, w1, bias) r = LeakyRelu<alpha=0.1>(a)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r) b = Conv(p, w2, bias2)
            s = Relu(b) y = Conv(s, w3) }""",
        **{f"w{i}": random.normal(0, 0.25, (16, 16, 1, 1)) for i in (1, 2, 3)},
        bias=random.normal(size=16),
        bias2=random.normal(size=16),
    )
    del model.opset_import[1]
    feeds = iter([IMAGE])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    quantization.quantize_static(save(model, "float.onnx"), "model.onnx", reader, **options)
    return "model.onnx"
