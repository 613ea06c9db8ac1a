/* Operators that only TorchScript has, written in its own language over those that Keel has. A function here is chosen
 * when no builtin and no overload takes the arguments, and is compiled only if a file names it. */
#include <string.h>

#include "script/compile.h"

/* Below `version`, the operator had the meaning of the function `old`. */
static const struct {
    const char *name;
    int64_t version;
    const char *old;
} upgraded[] = {
    {"aten.div", 4, "keel.old_div"},           {"aten.div_", 4, "keel.old_div_"},
    {"aten.full", 5, "keel.old_full"},         {"aten.linspace", 8, "keel.old_linspace"},
    {"aten.logspace", 9, "keel.old_logspace"},
};

const char *script_old_operator(const char *name, int64_t version) {
    for (size_t i = 0; i < COUNT_OF(upgraded); i++) {
        if (version < upgraded[i].version && strcmp(name, upgraded[i].name) == 0) return upgraded[i].old;
    }
    return NULL;
}

#define OPTIONS "dtype=None, layout=None, device=None, pin_memory=None"
#define INTO_OUT                      \
    "  if torch.__is__(out, None):\n" \
    "    return y\n"                  \
    "  return torch.copy_(out, y)\n"

/* Each is a name as the operator table would have it, and a function. */
// clang-format off
static const char *const functions[][2] = {
    /* ---- Old meanings ---- */
    {"keel.is_integral",
     "def f(x):\n"
     "  if isinstance(x, Tensor):\n"
     "    return torch.__not__(torch.__or__(torch.is_floating_point(x), torch.is_complex(x)))\n"
     "  return isinstance(x, (int, bool))\n"},
    {"keel.old_rounding",
     "def f(x, y, rounding_mode):\n"
     "  if torch.ne(rounding_mode, \"\"):\n"
     "    return rounding_mode\n"
     "  if torch.__and__(ops.keel.is_integral(x), ops.keel.is_integral(y)):\n"
     "    return \"trunc\"\n"},
    {"keel.old_div",
     "def f(x, y, rounding_mode=\"\", out=None):\n"
     "  if torch.__not__(isinstance(x, Tensor)):\n"
     "    return torch.div(x, y)\n"
     "  y = torch.div(x, y, rounding_mode=ops.keel.old_rounding(x, y, rounding_mode))\n"
     INTO_OUT},
    {"keel.old_div_",
     "def f(x, y, rounding_mode=\"\"):\n"
     "  return torch.div_(x, y, rounding_mode=ops.keel.old_rounding(x, y, rounding_mode))\n"},
    {"keel.old_full",
     "def f(size, value, " OPTIONS ", out=None):\n"
     "  if torch.__and__(torch.__is__(dtype, None), torch.__is__(out, None)):\n"
     "    value = float(value)\n"
     "  y = torch.full(size, value, dtype=dtype)\n"
     INTO_OUT},
    {"keel.old_steps",
     "def f(steps):\n"
     "  if torch.__is__(steps, None):\n"
     "    return 100\n"
     "  return steps\n"},
    {"keel.old_linspace",
     "def f(start, end, steps=None, " OPTIONS ", out=None):\n"
     "  y = torch.linspace(start, end, ops.keel.old_steps(steps), dtype=dtype)\n"
     INTO_OUT},
    {"keel.old_logspace",
     "def f(start, end, steps=None, base=10., " OPTIONS ", out=None):\n"
     "  y = torch.logspace(start, end, ops.keel.old_steps(steps), base, dtype=dtype)\n"
     INTO_OUT},

    /* ---- Conversions ---- */
    {"tensor",
     "def f(data, dtype=None, device=None, requires_grad=False):\n"
     "  return ops.keel.tensor(data, dtype)\n"},
    {"as_tensor",
     "def f(data, dtype=None, device=None):\n"
     "  if isinstance(data, Tensor):\n"
     "    return torch.to(data, dtype=dtype)\n"
     "  return ops.keel.tensor(data, dtype)\n"},
    {"rsplit",
     "def f(text, separator=\" \", max=-1):\n"
     "  return torch.rsplit(text, separator, max)\n"},
    {"_list_to_tensor",
     "def f(data):\n"
     "  return ops.keel.tensor(data, 3)\n"},
    {"to",
     "def f(x, a=None, b=None, c=False, d=False):\n"
     "  if isinstance(a, bool):\n"
     "    return torch.to(x, copy=torch.__is__(b, True))\n"
     "  if isinstance(b, bool):\n"
     "    return torch.to(x, dtype=a, copy=c)\n"
     "  return torch.to(x, dtype=b, copy=d)\n"},
    {"prim.data",
     "def f(x):\n"
     "  return torch.detach(x)\n"},
    {"prim.abs",
     "def f(x):\n"
     "  return torch.abs(x)\n"},
    {"is_contiguous",
     "def f(x, memory_format=0):\n"
     "  return torch.sym_is_contiguous(x, memory_format)\n"},
    {"lgamma",
     "def f(x):\n"
     "  return float(torch.lgamma(ops.keel.tensor(x, 7)))\n"},
    {"frobenius_norm",
     "def f(x, dim=None, keepdim=False):\n"
     "  return torch.linalg_vector_norm(x, 2, dim, keepdim)\n"},
    {"_shape_as_tensor",
     "def f(x):\n"
     "  return ops.keel.tensor(torch.size(x), 4)\n"},
    {"_dim_arange",
     "def f(x, dim):\n"
     "  return torch.arange(torch.size(x, dim))\n"},
    {"_no_grad_zero_",
     "def f(x):\n"
     "  return torch.zero_(x)\n"},
    {"_no_grad_fill_",
     "def f(x, value):\n"
     "  return torch.fill_(x, value)\n"},
    {"_no_grad_uniform_",
     "def f(x, a, b, generator=None):\n"
     "  return torch.uniform_(x, a, b)\n"},
    {"_no_grad_normal_",
     "def f(x, mean, std, generator=None):\n"
     "  return torch.normal_(x, mean, std)\n"},
    {"_no_grad_embedding_renorm_",
     "def f(weight, indices, max_norm, norm_type):\n"
     "  return torch.embedding_renorm_(weight, indices, max_norm, norm_type)\n"},

    /* ---- What freezing makes of autocast, and what it fuses ---- */
    {"_add_relu",
     "def f(x, y, alpha=1):\n"
     "  return torch.relu(torch.add(x, y, alpha=alpha))\n"},
    {"_add_relu_",
     "def f(x, y, alpha=1):\n"
     "  return torch.relu_(torch.add_(x, y, alpha=alpha))\n"},
    {"_autocast_to_reduced_precision",
     "def f(x, cuda_enabled, cpu_enabled, cuda_dtype, cpu_dtype):\n"
     "  if torch.__and__(cpu_enabled, torch.eq(ops.prim.dtype(x), 6)):\n"
     "    return torch.to(x, cpu_dtype)\n"
     "  return x\n"},
    {"_autocast_to_full_precision",
     "def f(x, cuda_enabled, cpu_enabled):\n"
     "  if torch.__and__(cpu_enabled, torch.__contains__([5, 15], ops.prim.dtype(x))):\n"
     "    return torch.to(x, 6)\n"
     "  return x\n"},
    {"_convolution_mode",
     "def f(x, weight, bias, stride, padding, dilation, groups):\n"
     "  if torch.eq(torch.dim(weight), 3):\n"
     "    return torch.conv1d(x, weight, bias, stride, padding, dilation, groups)\n"
     "  if torch.eq(torch.dim(weight), 4):\n"
     "    return torch.conv2d(x, weight, bias, stride, padding, dilation, groups)\n"
     "  return torch.conv3d(x, weight, bias, stride, padding, dilation, groups)\n"},
    {"cudnn_convolution_relu",
     "def f(x, weight, bias, stride, padding, dilation, groups):\n"
     "  return torch.relu(torch.convolution(x, weight, bias, stride, padding, dilation, False, [0], groups))\n"},
    {"cudnn_convolution_add_relu",
     "def f(x, weight, z, alpha, bias, stride, padding, dilation, groups):\n"
     "  y = torch.convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)\n"
     "  if torch.__is__(alpha, None):\n"
     "    alpha = 1\n"
     "  return torch.relu(torch.add(y, z, alpha=alpha))\n"},

    /* ---- F.interpolate and its forerunners, which were builtins until PyTorch 1.5 ---- */
    {"keel.as_list",
     "def f(value, count):\n"
     "  if isinstance(value, list):\n"
     "    return value\n"
     "  return torch.mul([value], count)\n"},
    {"__interpolate",
     "def f(x, size=None, scale=None, mode=\"nearest\", align_corners=None, recompute=None, antialias=False):\n"
     "  axes = torch.sub(torch.dim(x), 2)\n"
     "  if torch.__is__(size, None):\n"
     "    size, scale = [], ops.keel.as_list(scale, axes)\n"
     "    for i in range(axes):\n"
     "      torch.append(size, torch.floor(torch.mul(torch.size(x, torch.add(i, 2)), scale[i])))\n"
     "  size, align = ops.keel.as_list(size, axes), torch.__is__(align_corners, True)\n"
     "  choice = (mode, axes)\n"
     "  if torch.eq(choice, (\"nearest\", 1)):\n"
     "    return torch.upsample_nearest1d(x, size)\n"
     "  if torch.eq(choice, (\"nearest\", 2)):\n"
     "    return torch.upsample_nearest2d(x, size)\n"
     "  if torch.eq(choice, (\"nearest\", 3)):\n"
     "    return torch.upsample_nearest3d(x, size)\n"
     "  if torch.eq(choice, (\"area\", 1)):\n"
     "    return torch.adaptive_avg_pool1d(x, size)\n"
     "  if torch.eq(choice, (\"area\", 2)):\n"
     "    return torch.adaptive_avg_pool2d(x, size)\n"
     "  if torch.eq(choice, (\"area\", 3)):\n"
     "    return torch.adaptive_avg_pool3d(x, size)\n"
     "  if torch.eq(choice, (\"linear\", 1)):\n"
     "    return torch.upsample_linear1d(x, size, align)\n"
     "  if torch.eq(choice, (\"bilinear\", 2)):\n"
     "    return torch.upsample_bilinear2d(x, size, align)\n"
     "  if torch.eq(choice, (\"bicubic\", 2)):\n"
     "    return torch.upsample_bicubic2d(x, size, align)\n"
     "  if torch.eq(choice, (\"trilinear\", 3)):\n"
     "    return torch.upsample_trilinear3d(x, size, align)\n"
     "  ops.prim.RaiseException(torch.format(\"the mode {} does not fit {} spatial axes\", mode, axes), \"ValueError\")\n"},
    {"__upsample",
     "def f(x, size=None, scale=None, mode=\"nearest\", align_corners=None):\n"
     "  return torch.__interpolate(x, size, scale, mode, align_corners)\n"},
    {"__upsample_nearest",
     "def f(x, size=None, scale=None):\n"
     "  return torch.__interpolate(x, size, scale)\n"},
    {"__upsample_bilinear",
     "def f(x, size=None, scale=None):\n"
     "  return torch.__interpolate(x, size, scale, \"bilinear\", True)\n"},

    /* ---- The fast paths of attention, which a model takes when it needs no gradients. Any mask there is a bool. ---- */
    {"keel.heads",
     "def f(x, weight, bias, part, heads):\n"
     "  y = torch.linear(x, torch.chunk(weight, 3)[part], torch.chunk(bias, 3)[part])\n"
     "  return torch.transpose(torch.unflatten(y, 2, [heads, -1]), 1, 2)\n"},
    {"_native_multi_head_attention",
     "def f(query, key, value, width, heads, weight, bias, out_weight, out_bias, mask=None, need_weights=True,\n"
     "      average=True, mask_type=None):\n"
     "  q, k = ops.keel.heads(query, weight, bias, 0, heads), ops.keel.heads(key, weight, bias, 1, heads)\n"
     "  v, weights = ops.keel.heads(value, weight, bias, 2, heads), None\n"
     "  if torch.__isnot__(mask, None):\n"
     "    mask = torch.logical_not(mask)\n"
     "    if torch.__and__(torch.eq(torch.dim(mask), 2), torch.__is__(mask_type, 1)):\n"
     "      mask = torch.unsqueeze(torch.unsqueeze(mask, 1), 1)\n"
     "  if need_weights:\n"
     "    scores = torch.matmul(torch.div(q, torch.sqrt(torch.size(q, 3))), torch.transpose(k, 2, 3))\n"
     "    if torch.__isnot__(mask, None):\n"
     "      scores = torch.where(mask, scores, -inf)\n"
     "    weights = torch.softmax(scores, 3)\n"
     "    y = torch.matmul(weights, v)\n"
     "    if average:\n"
     "      weights = torch.mean(weights, [1])\n"
     "  else:\n"
     "    y = torch.scaled_dot_product_attention(q, k, v, mask)\n"
     "  return (torch.linear(torch.flatten(torch.transpose(y, 1, 2), 2), out_weight, out_bias), weights)\n"},
    {"_transformer_encoder_layer_fwd",
     "def f(x, width, heads, weight, bias, out_weight, out_bias, is_gelu, norms_first, eps, gain1, shift1, gain2,\n"
     "      shift2, weight1, bias1, weight2, bias2, mask=None, mask_type=None):\n"
     "  kept = None\n"
     "  if isinstance(x, tuple):\n"
     "    x, kept = x\n"
     "    mask, mask_type = torch.logical_not(kept), 1\n"
     "  y = x\n"
     "  if norms_first:\n"
     "    y = torch.layer_norm(x, [width], gain1, shift1, eps)\n"
     "  x = torch.add(torch._native_multi_head_attention(y, y, y, width, heads, weight, bias, out_weight, out_bias,\n"
     "                                                   mask, False, True, mask_type)[0], x)\n"
     "  if norms_first:\n"
     "    y = torch.layer_norm(x, [width], gain2, shift2, eps)\n"
     "  else:\n"
     "    x = torch.layer_norm(x, [width], gain1, shift1, eps)\n"
     "    y = x\n"
     "  y = torch.linear(y, weight1, bias1)\n"
     "  if is_gelu:\n"
     "    y = torch.gelu(y)\n"
     "  else:\n"
     "    y = torch.relu(y)\n"
     "  x = torch.add(torch.linear(y, weight2, bias2), x)\n"
     "  if torch.__not__(norms_first):\n"
     "    x = torch.layer_norm(x, [width], gain2, shift2, eps)\n"
     "  if torch.__is__(kept, None):\n"
     "    return x\n"
     "  return (x, kept)\n"},

    /* ---- The nested tensors of nn.TransformerEncoder. One is a tuple here: the padded tensor, and what to keep. ---- */
    {"_nested_tensor_from_mask_left_aligned",
     "def f(x, kept):\n"
     "  return bool(torch.all(torch.ge(torch.slice(kept, 1, None, -1), torch.slice(kept, 1, 1))))\n"},
    {"_nested_tensor_from_mask",
     "def f(x, kept, mask_check=True):\n"
     "  return (x, torch.lt(torch.arange(torch.size(x, 1)), torch.sum(torch.cumprod(kept, 1), [1], True)))\n"},
    {"to_padded_tensor",
     "def f(nested, padding, size=None):\n"
     "  x, kept = nested\n"
     "  if torch.__is__(size, None):\n"
     "    longest = int(torch.max(torch.sum(kept, [1])))\n"
     "    x, kept = torch.slice(x, 1, 0, longest), torch.slice(kept, 1, 0, longest)\n"
     "  return torch.where(torch.unsqueeze(kept, 2), x, padding)\n"},
    {"prim.is_nested",
     "def f(nested):\n"
     "  return isinstance(nested, tuple)\n"},
    {"prim.requires_grad",
     "def f(nested):\n"
     "  return ops.prim.requires_grad(nested[0])\n"},
    {"prim.dtype",
     "def f(nested):\n"
     "  return ops.prim.dtype(nested[0])\n"},
    {"dim",
     "def f(nested):\n"
     "  return torch.dim(nested[0])\n"},

    /* ---- Dynamic quantisation, with FBGEMM's scale and zero point. The pass that finds the maps around the product
     * makes it an integer one. Packed parameters are (weight, bias), and a weight is (codes, scale, zero point). ---- */
    {"keel.requantized",
     "def f(x, reduce_range):\n"
     "  if torch.eq(torch.numel(x), 0):\n"
     "    return x\n"
     "  top = 255.\n"
     "  if reduce_range:\n"
     "    top = 127.\n"
     "  low, high = torch.to(torch.clamp_max(torch.min(x), 0), 7), torch.to(torch.clamp_min(torch.max(x), 0), 7)\n"
     "  scale = torch.div(torch.sub(high, low), top)\n"
     "  scale = torch.where(torch.lt(scale, 2.9387359e-39), 0.1, scale)\n"
     "  zero = torch.to(torch.round(torch.clamp(torch.div(torch.neg(low), scale), 0, top)), 6)\n"
     "  scale = torch.to(torch.clamp_min(scale, 6.1e-05), 6)\n"
     "  position = torch.round(torch.add(torch.mul(x, torch.reciprocal(scale)), zero))\n"
     "  codes = torch.to(torch.clamp(position, 0, 255), 0)\n"
     "  return torch.mul(torch.sub(torch.to(codes, 6), zero), scale)\n"},
    {"quantized.linear_dynamic",
     "def f(x, packed, reduce_range=False):\n"
     "  if isinstance(packed[0], Tensor):\n"
     "    return torch.linear(x, packed[0], packed[1])\n"
     "  codes, scale, zero = packed[0]\n"
     "  weight = torch.to(codes, 6)\n"
     "  if isinstance(scale, Tensor):\n"
     "    scale, zero = torch.unsqueeze(torch.to(scale, 6), 1), torch.unsqueeze(torch.to(zero, 6), 1)\n"
     "  if torch.__isnot__(zero, 0):\n"
     "    weight = torch.sub(weight, zero)\n"
     "  return torch.linear(ops.keel.requantized(x, reduce_range), torch.mul(weight, scale), packed[1])\n"},
    {"quantized.linear_relu_dynamic",
     "def f(x, packed, reduce_range=False):\n"
     "  return torch.relu(ops.quantized.linear_dynamic(x, packed, reduce_range))\n"},
    {"quantized.linear_dynamic_fp16",
     "def f(x, packed):\n"
     "  return ops.quantized.linear_dynamic(x, packed)\n"},
    {"quantized.linear_relu_dynamic_fp16",
     "def f(x, packed):\n"
     "  return ops.quantized.linear_relu_dynamic(x, packed)\n"},
    {"quantized.linear_prepack",
     "def f(weight, bias=None):\n"
     "  return (weight, bias)\n"},
    {"quantized.linear_prepack_fp16",
     "def f(weight, bias=None):\n"
     "  return (torch.to(torch.to(torch.clamp(weight, -65504, 65504), 5), 6), bias)\n"},
    {"keel.quantized_step",
     "def f(from_input, state, packed, reduce_range):\n"
     "  from_hidden = ops.quantized.linear_dynamic(state[0], packed, reduce_range)\n"
     "  if torch.eq(torch.len(state), 1):\n"
     "    a, b = torch.chunk(from_input, 3, -1), torch.chunk(from_hidden, 3, -1)\n"
     "    reset, keep = torch.sigmoid(torch.add(a[0], b[0])), torch.sigmoid(torch.add(a[1], b[1]))\n"
     "    new = torch.tanh(torch.add(a[2], torch.mul(b[2], reset)))\n"
     "    return [torch.add(torch.mul(torch.sub(state[0], new), keep), new)]\n"
     "  i, f, g, o = torch.chunk(torch.add(from_hidden, from_input), 4, -1)\n"
     "  cell = torch.add(torch.mul(torch.sigmoid(f), state[1]), torch.mul(torch.sigmoid(i), torch.tanh(g)))\n"
     "  return [torch.mul(torch.sigmoid(o), torch.tanh(cell)), cell]\n"},
    {"quantized.quantized_lstm_cell_dynamic",
     "def f(x, state, input_weights, hidden_weights, input_bias, hidden_bias):\n"
     "  h, c = ops.keel.quantized_step(ops.quantized.linear_dynamic(x, input_weights, True), state, hidden_weights, True)\n"
     "  return (h, c)\n"},
    {"quantized.quantized_gru_cell_dynamic",
     "def f(x, h, input_weights, hidden_weights, input_bias, hidden_bias):\n"
     "  return ops.keel.quantized_step(ops.quantized.linear_dynamic(x, input_weights, True), [h], hidden_weights, True)[0]\n"},
    {"keel.quantized_sum",
     "def f(x, h, input_weights, hidden_weights):\n"
     "  return torch.add(ops.quantized.linear_dynamic(h, hidden_weights, True),\n"
     "                   ops.quantized.linear_dynamic(x, input_weights, True))\n"},
    {"quantized.quantized_rnn_tanh_cell_dynamic",
     "def f(x, h, input_weights, hidden_weights, input_bias, hidden_bias):\n"
     "  return torch.tanh(ops.keel.quantized_sum(x, h, input_weights, hidden_weights))\n"},
    {"quantized.quantized_rnn_relu_cell_dynamic",
     "def f(x, h, input_weights, hidden_weights, input_bias, hidden_bias):\n"
     "  return torch.relu(ops.keel.quantized_sum(x, h, input_weights, hidden_weights))\n"},
    {"keel.quantized_direction",
     "def f(x, state, cell, is_backward):\n"
     "  reduce_range, outputs = torch.any(cell[3]), []\n"
     "  steps = torch.unbind(ops.quantized.linear_dynamic(x, cell[4][0], reduce_range))\n"
     "  if is_backward:\n"
     "    torch.reverse(steps)\n"
     "  for t in range(torch.len(steps)):\n"
     "    state = ops.keel.quantized_step(steps[t], state, cell[4][1], reduce_range)\n"
     "    torch.append(outputs, state[0])\n"
     "  if is_backward:\n"
     "    torch.reverse(outputs)\n"
     "  return (torch.stack(outputs), state)\n"},
    {"keel.quantized_layers",
     "def f(x, initial, cells, is_bidirectional, batch_first):\n"
     "  if torch.__not__(isinstance(cells, List[tuple])):\n"
     "    return ops.quantized.rnn_over_a_packed_sequence()\n"
     "  if batch_first:\n"
     "    x = torch.transpose(x, 0, 1)\n"
     "  halves, hidden, memory = [], [], []\n"
     "  for k in range(torch.len(cells)):\n"
     "    state = []\n"
     "    for part in range(torch.len(initial)):\n"
     "      torch.append(state, torch.select(initial[part], 0, k))\n"
     "    y, state = ops.keel.quantized_direction(x, state, cells[k], bool(torch.len(halves)))\n"
     "    torch.append(halves, y)\n"
     "    torch.append(hidden, state[0])\n"
     "    torch.append(memory, state[-1])\n"
     "    if torch.gt(torch.len(halves), int(is_bidirectional)):\n"
     "      x, halves = torch.cat(halves, 2), []\n"
     "  if batch_first:\n"
     "    x = torch.transpose(x, 0, 1)\n"
     "  return (x, torch.stack(hidden), torch.stack(memory))\n"},
    {"quantized_lstm",
     "def f(x, initial, cells, has_biases, layers, dropout, train, is_bidirectional, batch_first, dtype=None,\n"
     "      use_dynamic=False):\n"
     "  return ops.keel.quantized_layers(x, initial, cells, is_bidirectional, batch_first)\n"},
    {"quantized_gru",
     "def f(x, initial, cells, has_biases, layers, dropout, train, is_bidirectional, batch_first):\n"
     "  y, h, _ = ops.keel.quantized_layers(x, [initial], cells, is_bidirectional, batch_first)\n"
     "  return (y, h)\n"},

    /* ---- Loading ---- */
    {"keel.restore",
     "def f(pending_restores):\n"
     "  for i in range(torch.len(pending_restores)):\n"
     "    object, state = pending_restores[i]\n"
     "    object.__setstate__(state)\n"},
    {"keel.hooked_inputs",
     "def f(given, old):\n"
     "  if torch.__is__(given, None):\n"
     "    return old\n"
     "  if isinstance(given, tuple):\n"
     "    return given\n"
     "  return (given,)\n"},
    {"keel.hooked_output",
     "def f(given, old):\n"
     "  if torch.__is__(given, None):\n"
     "    return old\n"
     "  return given\n"},
};
// clang-format on

const char *script_prelude_source(const char *name) {
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        if (strcmp(functions[i][0], name) == 0) return functions[i][1];
    }
    return NULL;
}
