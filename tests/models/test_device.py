import pytest
import torch

from models.device import retry_with_smaller_batch, select_inference_precision, select_training_precision
from models.quantization import quantize_linear_layers


def create_limited_operation(max_batch_size, attempted_sizes):
    def run_operation(batch_size):
        attempted_sizes.append(batch_size)
        if batch_size > max_batch_size:
            raise torch.OutOfMemoryError
        return batch_size

    return run_operation


def test_retry_with_smaller_batch_halves_batch_size_until_it_fits():
    attempted_sizes = []
    assert retry_with_smaller_batch(create_limited_operation(10, attempted_sizes), 32) == 8
    assert attempted_sizes == [32, 16, 8]


def test_retry_with_smaller_batch_raises_at_batch_size_one():
    attempted_sizes = []
    with pytest.raises(torch.OutOfMemoryError):
        retry_with_smaller_batch(create_limited_operation(0, attempted_sizes), 5)
    assert attempted_sizes == [5, 2, 1]


def test_retry_with_smaller_batch_propagates_other_errors():
    with pytest.raises(ZeroDivisionError):
        retry_with_smaller_batch(lambda batch_size: 1 / (batch_size - 8), 8)


@pytest.mark.parametrize(("has_bfloat16", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_select_training_precision_follows_cpu_instructions(has_bfloat16, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    assert select_training_precision(torch.device("cpu")) == expected


@pytest.mark.parametrize(("device_type", "expected"), [("cpu", "int8"), ("cuda", "float16"), ("mps", "float16")])
def test_select_inference_precision_follows_device_type(device_type, expected):
    assert select_inference_precision(torch.device(device_type)) == expected


@pytest.mark.parametrize("has_bias", [True, False])
def test_quantize_linear_layers_bounds_error_with_outlier_row(has_bias):
    torch.manual_seed(0)
    layer, activations = torch.nn.Linear(64, 32, bias=has_bias), torch.randn(2, 5, 64)
    activations[0, 0] *= 1000
    activations[0, 1] = 0
    expected = layer(activations).detach()
    actual = quantize_linear_layers(torch.nn.Sequential(layer))(activations)
    assert ((actual - expected).norm(dim=-1) <= 0.03 * expected.norm(dim=-1)).all()
