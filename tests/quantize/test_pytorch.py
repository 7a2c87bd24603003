"""PyTorch modules, exported with default options, against PyTorch in float and against TFLite Micro."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

from edge_anc.networks.crn import Crn
from edge_anc.networks.fake_quant import FakeQuantized
from edge_anc.networks.framing import Framing
from edge_anc.quantize import quantize_onnx_file
from firmware_gen.net import HostModel
from tests.firmware_gen.net.graphs import run_micro_with_roles
from tests.quantize.models import compute_snr_db, dequantize_values, quantize_values, run_micro_in_float

MIN_SNR_DB = 20
STEP_COUNT = 40


class Layers(nn.Module):
    """One output for each layer, so that they share the cost of an export and a compilation."""

    def __init__(self):
        super().__init__()
        self.lines = nn.ModuleDict(
            {
                "prelu": nn.PReLU(4),
                "leaky_relu": nn.LeakyReLU(0.2),
                "elu": nn.ELU(),
                "gelu": nn.GELU(),
                "hard_swish": nn.Hardswish(),
                "silu": nn.SiLU(),
                "glu": nn.GLU(1),
                "transposed": nn.ConvTranspose1d(4, 3, 4, 2, 1),
                "grouped_transposed": nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
                "grouped": nn.Conv1d(4, 6, 3, groups=2),
                "same_padding": nn.Conv1d(4, 3, 4, padding="same"),
                "reflect_padding": nn.Conv1d(4, 3, 5, padding=2, padding_mode="reflect"),
                "nearest": nn.Upsample(scale_factor=3),
                "group_norm": nn.GroupNorm(2, 4),
                "instance_norm": nn.InstanceNorm1d(4),
                "layer_norm": nn.LayerNorm(6),
                "log_softmax": nn.LogSoftmax(-1),
                "ceil_pool": nn.AvgPool1d(4, 3, 1, ceil_mode=True),
            }
        )
        self.images = nn.ModuleDict(
            {
                "transposed_2d": nn.ConvTranspose2d(2, 3, (2, 3), 2, (0, 1), (0, 1)),
                "depthwise_transposed_2d": nn.ConvTranspose2d(2, 2, 3, 2, groups=2),
            }
        )
        self.sequences = nn.ModuleDict(
            {
                "lstm": nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True),
                "gru": nn.GRU(6, 5, 2, batch_first=True, bidirectional=True),
            }
        )
        nn.init.uniform_(self.lines["prelu"].weight, -0.5, 0.5)

    def forward(self, x):
        return (
            *(layer(x) for layer in self.lines.values()),
            *(layer(x.reshape(1, 2, 2, 6)) for layer in self.images.values()),
            *(layer(x)[0] for layer in self.sequences.values()),
        )


class JoinOutputs(nn.Module):
    def forward(self, outputs):
        return torch.cat([output.flatten(1) for output in outputs], 1)


class Streaming(nn.Module):
    """Five states, of which four have the same shape in pairs."""

    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 6, 2, batch_first=True), nn.GRU(6, 6, batch_first=True)
        self.cell, self.head = nn.LSTMCell(6, 6), nn.Linear(6, 64)

    def forward(self, x, h, c, gru_state, cell_h, cell_c):
        y, (h, c) = self.lstm(x[:, None], (h, c))
        y, gru_state = self.gru(y, gru_state)
        cell_h, cell_c = self.cell(y[:, 0], (cell_h, cell_c))
        return self.head(cell_h), h, c, gru_state, cell_h, cell_c


class CrnStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.crn = Crn(Framing(64, 32), channel_count=1)
        nn.init.normal_(self.crn.across_bins.weight, std=0.05)

    def forward(self, frame, first, second, third, fourth):
        output, states = self.crn(frame, [first, second, third, fourth])
        return output, *states


def export_module(module, shapes, file, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), tuple(map(torch.zeros, shapes)), file, verbose=False, **options)
    return file


def run_module(module, signals, state_shapes):
    """Each signal output of `module` as [step, ...], with its states carried from zero."""
    states, results = list(map(torch.zeros, state_shapes)), []
    with torch.no_grad():
        for signal in torch.from_numpy(signals):
            outputs = module(signal, *states)
            signal_count = len(outputs) - len(states)
            results.append(outputs[:signal_count])
            states = outputs[signal_count:]
    return [torch.stack(steps).numpy() for steps in zip(*results, strict=True)]


def measure_snrs_db(module, shapes, file, compares_c):
    """The SNR of each output in TFLite Micro on new inputs, and the SNR that the quantiser reported."""
    rng = np.random.default_rng(0)
    leading_shape = (5, STEP_COUNT) if len(shapes) > 1 else (200,)
    result = quantize_onnx_file(file, rng.standard_normal((*leading_shape, *shapes[0])))
    model, signals = result.model, rng.standard_normal((STEP_COUNT, *shapes[0]), np.float32)
    assert [tensor.shape for tensor in model.inputs] == shapes
    integers, signal_count = quantize_values(model.inputs[0], signals), len(model.signal_outputs)
    states = {1 + index: signal_count + index for index in range(len(shapes) - 1)}
    actual = run_micro_with_roles(result.tflite, {0: integers}, range(signal_count), states)
    if compares_c:
        compiled = HostModel(result.tflite, binding=result.binding).run(integers)
        np.testing.assert_equal(list(compiled) if signal_count > 1 else [compiled], actual)
    expected = run_module(module, signals, shapes[1:])
    assert [values.shape for values in actual] == [values.shape for values in expected]
    measured = map(
        compute_snr_db, expected, map(dequantize_values, model.signal_outputs, actual, strict=True), strict=True
    )
    return list(measured), [output.snr_db for output in result.report.outputs]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("options", [{}, {"dynamo": False}], ids=["default", "torchscript"])
def test_each_layer_is_accurate_and_its_c_equals_tflite_micro(options, tmp_path):
    module, shapes = Layers(), [(1, 4, 6)]
    file = export_module(module, shapes, tmp_path / "layers.onnx", **options)
    measured, reported = measure_snrs_db(module, shapes, file, compares_c=not options)
    snrs_db = dict(zip([*module.lines, *module.images, *module.sequences], measured, strict=True))
    print({name: round(float(snr_db), 1) for name, snr_db in snrs_db.items()})
    assert min(snrs_db.values()) > MIN_SNR_DB, snrs_db
    np.testing.assert_allclose(reported, measured, atol=3)


def test_recurrent_steps_with_external_weights(tmp_path):
    module, shapes = Streaming(), [(1, 8), (2, 1, 6), (2, 1, 6), (1, 1, 6), (1, 6), (1, 6)]
    file = export_module(module, shapes, tmp_path / "step.onnx")
    assert (tmp_path / "step.onnx.data").stat().st_size > 0
    assert measure_snrs_db(module, shapes, file, compares_c=True)[0][0] > MIN_SNR_DB


def test_recurrent_steps_with_an_open_batch_axis(tmp_path):
    module, shapes = Streaming(), [(1, 8), (2, 1, 6), (2, 1, 6), (1, 1, 6), (1, 6), (1, 6)]
    axes = {name: {len(shape) - 2: "n"} for name, shape in zip("xabcde", shapes, strict=True)}
    file = export_module(
        module, shapes, tmp_path / "step.onnx", dynamo=False, input_names=list(axes), dynamic_axes=axes
    )
    assert measure_snrs_db(module, shapes, file, compares_c=False)[0][0] > MIN_SNR_DB


def test_fake_quantization_runs_every_layer_in_pytorch(tmp_path):
    module, examples = Layers(), torch.randn(20, 4, 6)
    joined = nn.Sequential(module, JoinOutputs())
    file = export_module(joined, [(1, 4, 6)], tmp_path / "joined.onnx", dynamo=False)
    model = FakeQuantized(file.read_bytes(), examples.numpy())
    simulated = model(examples)
    simulated.square().sum().backward()
    assert all(weight.grad.any() for weight in model.weights)
    assert compute_snr_db(run_micro_in_float(model.tflite(), examples.numpy()), simulated.detach().numpy()) > 35


def test_the_crn(tmp_path):
    module, shapes = CrnStep(), [(1, 1, 64), *[(2, 1, 1, 32)] * 4]
    file = export_module(module, shapes, tmp_path / "crn.onnx")
    assert measure_snrs_db(module, shapes, file, compares_c=True)[0][0] > MIN_SNR_DB
