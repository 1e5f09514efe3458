"""The device path: on CPU tensors with the transfer restrictions of a GPU, and on a GPU if there is one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import fast, mixed, rmse, wave
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.backends import array_api
from widefit.network.units import kernel
from widefit.network.units.kernel import DeviceKernelUnits, KernelUnits, load_fused_kernel
from widefit.utils import device as device_module
from widefit.utils.device import resolve_device, to_numpy

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "torch:cpu"
if DEVICE != "cuda":
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


class StrictTransferMode(torch.overrides.TorchFunctionMode):
    """Fails on any operation that mixes NumPy arrays and tensors, other than an explicit transfer."""

    call_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.call_count += 1
        assert function.__name__ != "__array__"
        assert function is torch.tensor or not any(isinstance(argument, np.ndarray) for argument in args)
        return function(*args, **kwargs or {})


@pytest.fixture(params=["torch:cpu", *["cuda"] * torch.cuda.is_available()])
def device(request, monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the modes below apply to this thread only
    monkeypatch.setattr(device_module, "MIN_DEVICE_VALUES", 0)
    if request.param != "cuda":  # the interpreter is too slow for whole fits
        monkeypatch.setattr(kernel, "load_fused_kernel", lambda device: None)
    with (
        torch.device("meta"),
        StrictTransferMode() as mode,
    ):  # a tensor created without a device has no data, so using it fails
        yield request.param
    assert mode.call_count > 20


@pytest.fixture
def fused_device():
    pytest.importorskip("triton")
    assert load_fused_kernel(resolve_device(DEVICE))
    return resolve_device(DEVICE)


@pytest.mark.parametrize(("use_float32", "tolerance"), [(False, 1e-12), (True, 2e-6)])
@pytest.mark.parametrize(
    ("row_count", "center_count", "feature_count", "target_count", "mixture_weights"),
    [
        (1, 1, 1, 1, [0.2, 0.3, 0.4, 0.5]),
        (70, 130, 5, 3, [0.2, 0.3, 0.4, 0]),
        (129, 65, 16, 4, [0, 0, 0, 1]),
        (3, 2100, 2, 1, [0.2, 0.3, 0.4, 0.5]),
    ],
)
def test_fused_kernels_match_array_api_forms(
    fused_device, row_count, center_count, feature_count, target_count, mixture_weights, use_float32, tolerance
):
    rng, mixture = np.random.default_rng(0), np.array(mixture_weights)
    Z, centers = (rng.normal(size=(count, feature_count)) for count in (row_count, center_count))
    Z[0] = centers[0]  # where exp(-r) has no derivative
    weights = rng.normal(size=(center_count, target_count))
    target_scales = np.geomspace(1e-100, 1e100, target_count)  # beyond float32
    units = DeviceKernelUnits(KernelUnits(centers, mixture, use_float32), fused_device)
    expected = array_api.compute_kernel_values(Z, centers, mixture)

    output = fused_device.create_zeros(row_count, center_count + 1) + 1
    units.add_values(Z, output[:, :-1])
    assert_allclose(to_numpy(output) - 1, np.pad(expected, ((0, 0), (0, 1))), rtol=0, atol=tolerance)
    product = units.compute_matvec(Z, weights * target_scales) / target_scales
    assert_allclose(product, expected @ weights, rtol=0, atol=tolerance * np.sqrt(center_count))
    assert_allclose(
        units.compute_gradient(Z, weights), array_api.compute_kernel_gradient(Z, centers, mixture, weights), atol=1e-9
    )


def test_fused_kernels_compile_for_gpu(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_gpu_kernels.py")
    binary_sizes = subprocess.check_output([sys.executable, script], env=environment).split()
    assert [int(size) > 0 for size in binary_sizes] == [True] * 4


def test_fit_with_fused_kernels_matches_cpu_fit(fused_device, monkeypatch):
    monkeypatch.setattr(device_module, "MIN_DEVICE_VALUES", 0)
    X, y = wave(200, noise=0.2)
    device_model, cpu_model = (fast(device=name, n_units=100, n_jobs=2).fit(X, y) for name in (DEVICE, "cpu"))
    assert_allclose(device_model.predict(X[:50]), cpu_model.predict(X[:50]), atol=1e-6)


def test_triton_launch_failure_warns_and_falls_back(fused_device, monkeypatch):
    def raise_missing_compiler(*arguments, **keywords):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(load_fused_kernel(fused_device), "_launch_kernel", raise_missing_compiler)
    with pytest.warns(UserWarning, match="slower kernels.*C compiler"):
        assert load_fused_kernel.__wrapped__(fused_device) is None


def test_small_table_stays_on_cpu():
    X, y = wave(300)
    with StrictTransferMode() as mode:
        predictions = fast(device=DEVICE).fit(X, y).predict(X)
    assert mode.call_count == 0
    assert_array_equal(predictions, fast().fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("row_count", "parameters"),
    [
        (100, {}),
        (1200, {}),
        (3000, {"n_units": 900}),
        (700, {"n_units": 600, "sketch": "sparse", "n_components": 70}),
        (300, {"sketch": "gaussian", "n_components": 50}),
        (300, {"n_components": 30, "penalty": "lasso", "alpha": 1e-4}),
        (100, {"units": "sigmoid", "n_units": 1100, "sketch": "rademacher", "n_components": 200}),
        (400, {"units": "sigmoid", "n_units": 100, "alpha": 1e-2}),
        (400, {"units": "softmax", "n_units": 700, "n_components": 90}),
        (400, {"units": "wavelet", "n_units": 100}),
        (400, {"units": "grid"}),
    ],
    ids=str,
)
def test_every_solver_matches_cpu(device, row_count, parameters):
    (X, y), (X_test, y_test) = wave(row_count, noise=0.2), wave(200, seed=1, noise=0)
    device_model, cpu_model = (fast(device=name, **parameters).fit(X, y) for name in (device, "cpu"))
    predictions = device_model.predict(X_test)
    assert rmse(predictions, cpu_model.predict(X_test)) < 0.05 * rmse(predictions, y_test)
    gradient = device_model.gradient(X_test)
    assert_allclose(device_model.set_params(device="cpu").predict(X_test), predictions, atol=1e-4)
    assert_allclose(device_model.gradient(X_test), gradient, atol=1e-4)


def test_certified_classifier_fits_file_on_device(device, tmp_path):
    X, y = mixed(800)
    X.assign(is_expensive=y > y.median()).to_parquet(tmp_path / "rows.parquet")
    model = wf.Certified(wf.WideClassifier(effort="fast", device=device)).fit_table(
        tmp_path / "rows.parquet", "is_expensive"
    )
    assert model.certificate_.error_bound < 0.15
    assert model.predict_set(X).any(axis=1).mean() > 0.8


def test_model_loads_without_pytorch(device, tmp_path):
    X, y = wave(100)
    (model := fast(device=device).fit(X, y)).save(tmp_path / "m.wf")
    code = "import sys, widefit as w; print(*w.load('m.wf').predict([[0, 0, 1]] * 20)); exit('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert_allclose(np.array(output.split(), float), model.predict([[0, 0, 1]] * 20), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_tensors_are_accepted_as_input(dtype):
    X, y = (torch.tensor(array, requires_grad=True).to(getattr(torch, dtype)) for array in wave(40))
    arrays = [tensor.detach().double().numpy() for tensor in (X, y)]
    for model in (fast(), wf.Certified(fast(), method="holdout"), wf.OnlineRegressor()):
        assert_array_equal(model.fit(X, y).predict(X), model.fit(*arrays).predict(arrays[0]))


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "is absent.*sees"), ("gpu", "not valid")])
def test_unavailable_device_is_rejected(name, message):
    with pytest.raises(wf.InputError, match=message):
        fast(device=name).fit(pd.DataFrame({"a": [1, 2]}), [1, 2])
