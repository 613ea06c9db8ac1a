"""Random tensor programs, as Python source, for Hypothesis to draw and to shrink.

Each statement runs in eager PyTorch as it is drawn, so the next one knows the shapes, and one that PyTorch refuses is
dropped. Fusion patterns are written out a statement at a time, with their details drawn and their intermediate values
open to later statements, so near misses are more common than matches.

Data lies on a coarse grid, where sums and products are exact in any order. A storage that may hold rounding errors is
"rough", and goes only through operations that cannot magnify them.
"""

import contextlib
import math
import re

import torch
from hypothesis import strategies as st

GRID = 1 / 16
LARGEST = 256
SIZES = [2, 3, 4, 1, 5, 17, 2, 3, 4, 1, 8, 0]
SCALARS = ["2", "1", "0", "-1", "0.5", "1.0", "3"]
NAMES = {"torch": torch, "F": torch.nn.functional, "inf": math.inf}


def storage_of(tensor):
    return tensor.untyped_storage()._cdata


class Program:
    def __init__(self, draw):
        self.draw = draw
        self.generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
        self.has_specials = draw(st.booleans())
        self.values, self.inputs, self.constants = {}, {}, {}
        self.lines, self.outputs = [], []
        self.rough, self.read_only = set(), set()

    def __repr__(self):
        given = [
            f"# {name}: {kind}, {tensor.dtype}, {list(tensor.shape)}, {tensor.flatten().tolist()[:40]}"
            for kind, tensors in (("input", self.inputs), ("constant", self.constants))
            for name, tensor in tensors.items()
        ]
        return "\n".join(["", *given, self.source()])

    def source(self):
        body = [*self.lines, f"return [{', '.join(self.outputs)}]"]
        return f"def program({', '.join(self.inputs)}):\n" + "".join(f"    {line}\n" for line in body)

    def function(self):
        names = NAMES | self.constants
        exec(self.source(), names)
        return names["program"]

    def choice(self, *options):
        return self.draw(st.sampled_from(options))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, name):
        return list(self.values[name].shape)

    def axis(self, name):
        return self.integer(-max(self.values[name].dim(), 1), -1)

    def is_rough(self, name):
        return storage_of(self.values[name]) in self.rough

    def fresh(self, shape, dtype=torch.float32, *, low=-4, high=4, is_input=None, finite=False):
        """A new input or constant."""
        tensor = torch.randint(low, high + 1, shape, generator=self.generator).to(dtype)
        if is_input is None:
            is_input = self.choice(False, True)
        if dtype.is_floating_point:
            tensor /= 2
            if self.has_specials and is_input and not finite and tensor.numel():
                tensor.view(-1)[self.integer(0, tensor.numel() - 1)] = self.choice(math.inf, -math.inf, math.nan)
        name = f"{'x' if is_input else 'w'}{len(self.values)}"
        (self.inputs if is_input else self.constants)[name] = tensor.clone()
        self.values[name] = tensor
        if not is_input:
            self.read_only.add(storage_of(tensor))
        return name

    def pick(self, suits=lambda name: True):
        """A value that suits, most often the latest. None if there is none."""
        names = [name for name in reversed(self.values) if suits(name)]
        return self.choice(names[0], self.choice(*names)) if names else None

    def exact(self, rank=None):
        """A float32 value without rounding errors."""

        def suits(name):
            tensor = self.values[name]
            return tensor.dtype == torch.float32 and not self.is_rough(name) and rank in (None, tensor.dim())

        return self.pick(suits) or self.fresh([self.choice(*SIZES) for _ in range(rank or 2)], is_input=True)

    def operand(self, name, dtype=None):
        """A value without rounding errors that broadcasts to the shape of `name`."""
        shape, dtype = self.shape(name), dtype or self.values[name].dtype

        def suits(other):
            return self.shape(other) == shape and self.values[other].dtype == dtype and not self.is_rough(other)

        known = self.pick(suits) if self.choice(False, True) else None
        kept = [self.choice(size, 1) for size in shape[self.integer(0, len(shape)) :]]
        return known or self.fresh(
            kept, dtype, low=0 if dtype == torch.bool else -4, high=1 if dtype == torch.bool else 4
        )

    def evaluate(self, expression):
        names = NAMES | self.values
        code = compile(expression, "<program>", "eval")
        return eval(code, names), any(name in self.values and self.is_rough(name) for name in code.co_names)

    def let(self, expression, *, rounds=False):
        """Adds an assignment and returns its name. Raises what PyTorch raises, and then adds nothing."""
        tensor, reads_rough = self.evaluate(expression)
        is_new = all(storage_of(tensor) != storage_of(other) for other in self.values.values())
        name = f"v{len(self.values)}"
        self.values[name] = tensor
        self.lines.append(f"{name} = {expression}")
        if is_new:
            self.note_errors(tensor, rounds or reads_rough)
        return name

    def write(self, expression):
        """Adds an in-place call, whose result goes unused."""
        tensor, reads_rough = self.evaluate(expression)
        self.lines.append(expression)
        self.note_errors(tensor, reads_rough)

    def note_errors(self, tensor, is_rough):
        finite = tensor.double().nan_to_num(0, 0, 0)
        if is_rough or (finite.abs() > LARGEST).any() or (finite % GRID != 0).any():
            self.rough.add(storage_of(tensor))

    def largest(self):
        sizes = [
            tensor.double().nan_to_num(0, 0, 0).abs().max().item() for tensor in self.values.values() if tensor.numel()
        ]
        return max([1.0, *sizes])


def view(p):
    x = p.pick()
    axis, shape = p.axis(x), p.shape(x)
    order = p.draw(st.permutations(range(len(shape))))
    start = p.integer(0, 2)
    return p.let(
        p.choice(
            f"{x}.permute({order})",
            f"{x}[{':, ' * (len(shape) + axis)}{start}:{p.choice('', -1, 3)}:{p.integer(1, 3)}]",
            f"{x}.select({axis}, {p.choice(0, -1)})",
            f"{x}.reshape({[shape[i] for i in order]})",
            f"{x}.flatten({axis})",
            f"{x}.unsqueeze({axis})",
            f"{x}.squeeze({axis})",
            f"{x}.expand({[3 if size == 1 else size for size in shape]})",
            f"{x}.diagonal({start - 1}, {axis}, 0)",
            f"{x}.chunk(2, {axis})[-1]",
            f"{x}.unfold({axis}, 2, 2)",
            f"{x}.contiguous()",
            f"{x}.clone()",
        )
    )


def write(p):
    def is_writable(name):
        tensor = p.values[name]
        repeats = any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return storage_of(tensor) not in p.read_only and not repeats

    x = p.pick(is_writable)
    source = p.operand(x)
    if storage_of(p.values[source]) == storage_of(p.values[x]):
        source += ".clone()"  # PyTorch leaves the result of an overlapping write open
    kind = p.choice("plain", "plain", "mask", "index")
    if kind == "mask":
        p.write(f"{x}.masked_fill_({p.operand(x, torch.bool)}, 1)")
    elif kind == "index":
        axis = p.axis(x)
        index = p.fresh([1], torch.int64, low=0, high=p.shape(x)[axis] - 1)
        p.read_only.add(storage_of(p.values[index]))
        method = p.choice("index_copy_", "index_add_")
        p.write(f"{x}.{method}({axis}, {index}, {x}.narrow({axis}, 0, 1).neg())")
    else:
        p.write(f"{x}.{p.choice(f'add_({source})', f'copy_({source})', 'mul_(2)', 'zero_()', 'relu_()', 'fill_(3)')}")


def elementwise(p, x=None):
    x = x or p.pick()
    kind = p.choice("tensor", "scalar", "unary", "mask", "exact")
    if kind == "tensor":
        forms = ["{0} + {1}", "{1} - {0}", "torch.maximum({0}, {1})"] + ([] if p.is_rough(x) else ["{0} * {1}"])
        return p.let(p.choice(*forms).format(x, p.operand(x)))
    if kind == "scalar":
        return p.let(p.choice("{0} * {1}", "{0} + {1}", "{1} - {0}", "{0} / 2").format(x, p.choice(*SCALARS)))
    if kind == "mask":
        return p.let(f"{x}.masked_fill({p.operand(x, torch.bool)}, {p.choice('0', '-inf')})")
    if kind == "unary" or p.is_rough(x):
        exact = ["{}.relu()", "-{}", "{}.abs()", "{}.clamp(-1, 1)", "F.relu6({})", "F.leaky_relu({}, 0.25)"]
        form = p.choice(*exact, "{}.float().tanh()", "{}.float().sigmoid()", "F.silu({})", "F.hardswish({})")
        return p.let(form.format(x), rounds=form not in exact)
    forms = ["{0} > {1}", "{0} == {0}", "{0}.floor()", "{0}.double()", "{0}.half().float()", "{0}.bfloat16().float()"]
    return p.let(p.choice(*forms, "{0}.nan_to_num(0, 0, 0).long()", "{0} ** 2").format(x, p.choice(*SCALARS)))


def along_an_axis(p, x=None):
    x = x or p.pick()
    axis, keep = p.axis(x), p.choice(False, True)
    forms = ["{0}.sum({1}, {2})", "{0}.amax({1}, {2})", "{0}.cumsum({1})", "{0}.flip({1})", "{0}.roll(1, {1})"]
    forms += ["torch.cat([{0}, {0}], {1})", "torch.stack([{0}, -{0}], {1})", "F.pad({0}, (1, 2))"]
    if not p.is_rough(x) and p.shape(x):
        forms += ["{0}.argmax({1}, {2})", "{0}.sort(dim={1}, stable=True)[1]", "{0}[{0} > 0].sum()"]
    return p.let(p.choice(*forms).format(x, axis, keep))


def epilogue(p, x):
    """What may fuse into a contraction: reshapes, and operands that vary along one axis, the channels' or another."""
    for _ in range(p.integer(0, 4)):
        kind = p.choice("vector", "any", "vector", "any", "reshape")
        shape, axis = p.shape(x), p.axis(x)
        if kind == "vector":
            vector = p.fresh([shape[axis]] + [1] * (-axis - 1), finite=True)
            x = p.let(p.choice("{0} + {1}", "{1} * {0}", "{0} - {1}").format(x, vector))
        elif kind == "reshape":
            x = p.let(f"{x}.reshape({p.choice(shape[::-1], [-1, shape[-1]], [*shape, 1])})")
        else:
            x = elementwise(p, x)


def linear(p):
    x = p.exact()
    width = p.choice(*SIZES, p.shape(x)[-1])
    weight = p.fresh([width, p.shape(x)[-1]])
    bias = p.fresh([width]) if p.choice(False, True) else None
    for _ in range(p.choice(1, 1, 2)):
        epilogue(p, p.let(p.choice(f"F.linear({x}, {weight}, {bias})", f"{x} @ {weight}.t()")))


def convolution(p):
    x = p.exact(rank=4)
    channels = p.shape(x)[1]
    groups = p.choice(1, max(channels, 1))
    width, size = groups * p.choice(1, 2, 3), p.choice(1, 3, 2)
    # PyTorch's own kernels disagree on whether padding times infinity is NaN.
    weight = p.fresh([width, channels // groups, size, size], finite=True)
    bias = p.fresh([width]) if p.choice(False, True) else None
    if p.choice(False, True):
        x = p.let(f"F.pad({x}, {p.choice((1, 1, 1, 1), (0, 1, 0, 1), (1, 1, 0, 0, 0, 0))}, value={p.choice(0.0, 1.0)})")
    y = p.let(f"F.conv2d({x}, {weight}, {bias}, {p.integer(1, 2)}, {p.integer(0, 1)}, 1, {groups})")
    if p.choice(False, True):
        statistics = ", ".join(p.fresh([width], low=1, finite=True) for _ in range(4))
        y = p.let(f"F.batch_norm({y}, {statistics})", rounds=True)
    epilogue(p, y)


def pooling(p):
    x = p.exact(rank=4)
    form = p.choice("F.max_pool2d({}, 2, 2, 1)", "F.avg_pool2d({}, 3, 1, 1)", "{}.mean((2, 3))")
    epilogue(p, p.let(form.format(x), rounds=True))


def attention(p):
    query = p.exact(rank=p.choice(4, 3))
    shape = p.shape(query)
    shape[-2] = p.choice(*SIZES[:-1])
    key, value = p.fresh(shape), p.fresh(shape, finite=True)
    scores = p.let(f"{query} @ {key}.transpose(-1, -2)")
    scores = p.let(p.choice("{} * 0.25", "{} / 2", "{}").format(scores))
    if p.choice(False, True):
        scores = p.let(f"{scores}.masked_fill({p.operand(scores, torch.bool)}, -inf)")
    elif p.choice(False, True):
        scores = p.let(f"{scores} + {p.operand(scores)}")
    weights = p.let(f"{scores}.softmax({p.choice(-1, -1, -2)})", rounds=True)
    p.let(f"{weights} @ {value}")


def grouped_attention(p):
    batch, groups, repeats, length = p.choice(1, 2), p.choice(2, 1), p.choice(2, 3), p.choice(*SIZES[:-1])
    query = p.fresh([batch, groups * repeats, p.choice(*SIZES[:-1]), 4], finite=True)
    # The first form shares each head within a group. The second takes turns, and only looks like it.
    forms = ["{}.repeat_interleave({}, 1)", "{}.repeat(1, {}, 1, 1)"]
    key, value = (
        p.let(p.choice(forms[0], *forms).format(p.fresh([batch, groups, length, 4], finite=True), repeats))
        for _ in range(2)
    )
    mask = p.fresh([p.shape(query)[2], length], torch.bool, low=0, high=1)
    options = p.choice("", mask, "is_causal=True")
    p.let(f"F.scaled_dot_product_attention({query}, {key}, {value}, {options})", rounds=True)


def write_through_reshape(p):
    """Whether the write shows depends on the strides that PyTorch gives a result."""
    x = p.exact(rank=p.choice(2, 3, 4))
    order = p.draw(st.permutations(range(len(p.shape(x)))))
    x = p.let(f"{x}.permute({order})")
    y = p.choice(elementwise, along_an_axis)(p, x)
    back = f".permute({sorted(range(len(order)), key=order.index)})"
    p.write(f"{y}{p.choice('', back)}.{p.choice('reshape(-1)', 'contiguous()')}.fill_(1)")
    p.outputs.append(y)


def normalization(p):
    x = p.exact()
    if p.choice(False, True):
        width = p.shape(x)[-1:]
        epilogue(p, p.let(f"F.layer_norm({x}, {width}, {p.fresh(width, finite=True)}, eps=0.5)", rounds=True))
        return
    if p.choice(False, True):
        x = p.let(f"{x} - {x}.mean({p.choice(-1, p.axis(x))}, True)", rounds=True)
    squares = p.let(p.choice("{0}.pow(2)", "{0} * {0}", "{0}.abs()").format(x))
    mean = p.let(f"{squares}.mean({p.choice(-1, p.axis(x))}, True)", rounds=True)
    epilogue(p, p.let(p.choice("{} * torch.rsqrt({} + 0.5)", "{} / torch.sqrt({} + 0.5)").format(x, mean)))


STEPS = [view, write, elementwise] * 3 + [along_an_axis, write_through_reshape, linear, convolution] * 2
STEPS += [pooling, attention, grouped_attention, normalization]


@st.composite
def programs(draw):
    p = Program(draw)
    p.fresh([p.choice(*SIZES) for _ in range(p.choice(2, 3, 4, 1, 0))], is_input=True)
    for _ in range(p.choice(*range(1, 13))):
        # What PyTorch refuses, or what does not suit the value that was picked, ends the step.
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            p.choice(*STEPS)(p)
    p.outputs += [p.pick() for _ in range(p.integer(1, 4))]
    p.outputs += [
        name
        for name in p.values
        if name.startswith("v") and not any(re.search(rf"\b{name}\b(?! =)", line) for line in p.lines)
    ]
    return p
