"""heddle-sample-generate gives the tokens and logits of transformers, and refuses folders that it would misread."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("folder")

TINY = {"vocab_size": 97, "hidden_size": 64, "intermediate_size": 88, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
SHAPES: dict[str, dict[str, Any]] = {
    "plain": {},
    "grouped": {"num_key_value_heads": 2, "head_dim": 32, "tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "llama3": {"num_key_value_heads": 1, "rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}},
}
# The second crosses into another page as it grows.
PROMPTS = [[5], [(7 * n + 3) % 97 for n in range(62)], [9, 8, 7, 96, 0]]


class Sample:
    def __init__(self, root: Path, device: str) -> None:
        self.program, self.device = root / "bin/heddle-sample-generate", device

    def call(self, *flags: Any, prompts: list[list[int]] = PROMPTS, new: int = 5) -> subprocess.CompletedProcess[str]:
        listed = [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]
        command = [self.program, "model", *listed, "--new", new, "--device", self.device, *flags]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    def report(self, *flags: Any, **more: Any) -> dict[str, Any]:
        done = self.call("--json", "--logits", *flags, **more)
        assert done.returncode == 0, done.stderr
        return dict(json.loads(done.stdout))


@pytest.fixture(params=["emulator", "gpu"])
def sample(request: pytest.FixtureRequest, root: Path) -> Sample:
    if request.param == "gpu" and not heddle.has_gpu():
        pytest.skip("there is no GPU")
    return Sample(root, request.param)


def saved(shape: dict[str, Any], type: Any = torch.bfloat16, shard: str = "9GB") -> Any:
    """A random model in the folder `model`, and the same in f32."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**{"initializer_range": 0.12, "eos_token_id": None, **TINY, **shape})
    model = transformers.LlamaForCausalLM(config)
    for each in model.parameters():
        each.data = (each.data if each.ndim > 1 else torch.rand_like(each) + 0.5).bfloat16().to(type)
    model.save_pretrained("model", max_shard_size=shard)
    for each in model.parameters():
        each.data = each.data.float()
    return model.requires_grad_(False).eval()


def edit(name: str = "config.json", **fields: Any) -> None:
    file = Path("model", name)
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def logits_along(model: Any, prompt: list[int], new: list[int]) -> Any:
    return model(torch.tensor([prompt + new[:-1]], device=model.device)).logits[0, len(prompt) - 1 :].cpu()


def assert_greedy(model: Any, report: dict[str, Any], share: float, prompts: list[list[int]] = PROMPTS) -> None:
    """Where two logits differ by less than their rounding, either token is right."""
    for prompt, new, first in zip(
        prompts, report["tokens"], torch.tensor(report["logits"]).chunk(len(prompts)), strict=True
    ):
        want = logits_along(model, prompt, new)
        assert (first - want[0]).norm() <= share * want[0].norm()
        assert (want.max(1).values - want[range(len(new)), new]).max() <= 2 * share * want.std()


@pytest.mark.parametrize("shape", SHAPES)
def test_greedy_tokens(sample: Sample, shape: str) -> None:
    model, report = saved(SHAPES[shape]), sample.report()
    assert [len(each) for each in report["tokens"]] == [5] * 3
    assert report["prefill_seconds"] > 0 and report["decode_seconds"] > 0
    assert_greedy(model, report, 0.03)


def test_every_spelling_of_a_folder(sample: Sample) -> None:
    saved(SHAPES["llama3"])
    want = sample.report()["logits"]
    Path("model/model.safetensors").unlink()
    saved(SHAPES["llama3"], torch.float32, shard="50KB")
    edit(rope_parameters=None, rope_theta=500, rope_scaling={"type": "llama3", **LLAMA3}, head_dim=None)
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert sample.report()["logits"] == want


def test_each_prompt_stops_at_its_end_token(sample: Sample) -> None:
    saved({})
    whole = sample.report()["tokens"]
    edit("generation_config.json", eos_token_id=(ends := [whole[0][2], whole[1][0]]))
    printed = [tuple(map(int, line.split())) for line in sample.call().stdout.splitlines()]
    for number, tokens in enumerate(whole):
        kept = next((n + 1 for n, token in enumerate(tokens) if token in ends), len(tokens))
        assert [token for prompt, token in printed if prompt == number] == tokens[:kept]


def test_fp8_weights(sample: Sample) -> None:
    model, report = saved({}), sample.report("--weights", "fp8")
    for each in model.modules():
        if isinstance(each, torch.nn.Linear):
            scale = each.weight.abs().amax(1, keepdim=True) / 448
            each.weight.data = (each.weight / scale).to(torch.float8_e4m3fn).float() * scale
    assert_greedy(model, report, 0.04)


def test_sampling(sample: Sample) -> None:
    model = saved({})
    first, again, other = (sample.report("--top-k", 3, "--seed", seed)["tokens"] for seed in (1, 1, 2))
    assert first == again != other
    for prompt, new in zip(PROMPTS, first, strict=True):
        want = logits_along(model, prompt, new)
        assert (want[range(5), new] >= want.topk(3).values[:, 2] - 0.06 * want.std()).all()
    assert sample.report("--top-k", 0, "--top-p", 1e-6)["tokens"] == sample.report()["tokens"]


def test_random_weights_need_only_the_config(sample: Sample) -> None:
    transformers.LlamaConfig(**TINY).save_pretrained("model")
    assert 0 < torch.tensor(sample.report("--random-weights", new=1)["logits"]).std() < 1
    assert "neither model.safetensors nor" in sample.call().stderr


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_type": "gpt2"}, "'model_type' is \"gpt2\", which is not supported"),
        ({"attention_bias": True}, "'attention_bias' is true"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "scaling 'yarn' is not supported"),
        ({"hidden_size": "wide"}, "'hidden_size' is of the wrong kind"),
        ({"num_key_value_heads": 3}, "must divide"),
        ({"vocab_size": 50}, "tokens are 0 to 49"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight"),
        ({"intermediate_size": 80}, "has the shape [88,64], where config.json asks for [80,64]"),
        ({}, "cut short"),
    ],
)
def test_refusals(root: Path, fields: dict[str, Any], message: str) -> None:
    saved({})
    edit(**fields)
    if not fields:
        os.truncate("model/model.safetensors", 9000)
    done = Sample(root, "emulator").call()
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.skipif(not heddle.has_gpu(), reason="there is no GPU")
def test_llama_1b_s_shapes_on_the_gpu(root: Path) -> None:
    shape = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    shape |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
    with torch.device("cuda"):
        model = saved({**shape, "initializer_range": 0.02})
    prompts = [list(range(300, 428)), [1, 2, 3]]
    assert_greedy(model, Sample(root, "gpu").report(prompts=prompts, new=16), 0.05, prompts)


def test_a_real_model_on_the_emulator(root: Path, samples: Path) -> None:
    from huggingface_hub import snapshot_download

    try:
        model = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    except OSError as fault:
        pytest.skip(f"the model cannot be downloaded: {fault}")
    text, program = "The capital of France is", root / "bin/heddle-sample-generate"
    command = [sys.executable, samples / "generate/chat.py", model, text, "--program", program]
    got = subprocess.check_output([*command, "--new", "3", "--device", "emulator"], text=True)
    want = transformers.pipeline("text-generation", model, device="cpu", dtype=torch.float32)(
        text, max_new_tokens=3, do_sample=False, return_full_text=False
    )
    assert got == want[0]["generated_text"] + "\n"
