"""The pruned, packed and relocated environment on the card, through the real launcher."""

import json
import shutil
import subprocess

from support import card
from support.tasks import ROOT, boincwrap

pytestmark = card.needed

EVERY_LIBRARY = """
import torch
from torch import nn
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
x = torch.randn(16, 16, device="cuda")
heads = x.half().view(1, 2, 8, 16)
with nn.attention.sdpa_kernel(nn.attention.SDPBackend.CUDNN_ATTENTION):
    attention = nn.functional.scaled_dot_product_attention(heads, heads, heads)
store = torch.distributed.HashStore()
torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
torch.distributed.all_reduce(x)
torch.distributed.destroy_process_group()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    product = x @ x
results = {
    "cuBLAS": product,
    "cuDNN's convolutions": nn.Conv1d(16, 4, 3).cuda()(x),
    "cuDNN's recurrent layers": nn.GRU(16, 4).cuda()(x)[0],
    "cuDNN's attention": attention,
    "cuFFT": torch.fft.fft2(x[:13, :11]),
    "cuSOLVER": torch.linalg.svdvals(x),
    "cuSPARSE": x.relu().to_sparse_csr() @ x,
    "NVRTC": torch.special.bessel_j0(x),
    "CUPTI": torch.tensor(any(each.device_time for each in profile.events())),
}
with open("out", "w") as out:
    print({name: each.tolist() for name, each in results.items()}, file=out)
"""


def test_each_of_nvidias_libraries_gives_what_it_gave_before_packing(gpu_task, tmp_path):
    subprocess.run([card.prefix() / "bin/python", "-c", EVERY_LIBRARY], cwd=tmp_path, check=True)
    assert gpu_task(EVERY_LIBRARY).succeed(**card.ASSIGNED) == (tmp_path / "out").read_text()


def test_a_cpu_task_sees_no_card(workshop):
    script = "import torch\nopen('out', 'w').write(str(torch.cuda.is_available()))"
    app = workshop.app(script, environment={"prefix": str(card.prefix())})
    assert workshop.task_of(app).succeed() == "False"


def test_the_reference_app_passes_check(tmp_path):
    app = shutil.copytree(ROOT / "app", tmp_path / "app")
    text = (app / "app.toml").read_text()
    own = f"prefix = {json.dumps(str(card.prefix()))}"
    (app / "app.toml").write_text(text.replace('file = "environment-wheels.yml"', own))
    (app / "samples/config.json").write_text('{"total_steps": 8192}')
    result = boincwrap("check", app, "--target", "cuda", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    statuses = {each["name"]: each["status"] for each in json.loads(result.stdout)["checks"]}
    assert statuses["quit and resume"] == statuses["kill and resume"] == "pass"


def test_torchs_compiler_can_trace_our_is_available(gpu_task):
    script = """
        import torch

        @torch.compile(backend="eager", fullgraph=True)
        def double(x):
            return x * 2 if torch.cuda.is_available() else x

        open("out", "w").write(str(double(torch.ones(1, device="cuda")).item()))
    """
    assert gpu_task(script).succeed(**card.ASSIGNED) == "2.0"


def test_run_reproducible_steadies_what_the_card_adds_up_in_any_order(gpu_task):
    script = """
        import torch
        x = torch.randn(1 << 20, device="cuda")
        bins = torch.randint_like(x, 4, dtype=torch.long)
        totals = {str(x.new_zeros(4).index_add_(0, bins, x).tolist()) for _ in range(10)}
        open("out", "w").write(str(len(totals)))
    """
    assert gpu_task(script).succeed(**card.ASSIGNED) != "1"
    assert gpu_task(script, run={"reproducible": True}).succeed(**card.ASSIGNED) == "1"
