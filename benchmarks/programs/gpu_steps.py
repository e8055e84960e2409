"""Ordinary PyTorch steps of training and serving, which know nothing of truegemm.

whole_steps.py writes one command on each line of stdin, and gets a line of JSON in answer:

    gpu           names the GPU
    build NAME    sets that step up
    time COUNT    runs it that often, and gives its time and its result
    kernels       runs it under PyTorch's profiler, and lists the kernels by their time
"""

import gc
import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import peft
import torch
import torchvision
import transformers
from torch.nn import functional

# A step returns a number that depends on all its work, such as the loss.
Step = Callable[[], torch.Tensor]

LEARNING_RATE = 2e-5
BF16 = torch.bfloat16


def llama(layers: int) -> Any:
    """Returns some of Llama-3-8B's 32 layers, with the same share of its vocabulary."""
    config = transformers.LlamaConfig(
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256 * layers // 32,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=BF16)


def decode(sequences: int) -> Step:
    """Generates one token for each sequence, after a context of 256, by replaying a CUDA graph."""
    model = llama(8).eval().requires_grad_(False)
    layers = model.model.layers
    caches = torch.randn(len(layers), 2, sequences, 8, 256, 128, dtype=BF16)
    tokens = torch.randint(model.config.vocab_size, (sequences,))

    def normalise(x: torch.Tensor, norm: Any) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], norm.weight)

    def forward() -> torch.Tensor:
        x = model.model.embed_tokens(tokens)
        for layer, (keys, values) in zip(layers, caches, strict=True):
            attention, h = layer.self_attn, normalise(x, layer.input_layernorm)
            q, k, v = attention.q_proj(h), attention.k_proj(h), attention.v_proj(h)
            keys[:, :, -1] = k.view(sequences, 8, 128)
            values[:, :, -1] = v.view(sequences, 8, 128)
            h = functional.scaled_dot_product_attention(q.view(sequences, 8, 4, 128), keys, values)
            x = x + attention.o_proj(h.reshape(sequences, -1))
            x = x + layer.mlp(normalise(x, layer.post_attention_layernorm))
        return model.lm_head(normalise(x, model.model.norm))

    forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = forward()

    def step() -> torch.Tensor:
        graph.replay()
        return logits

    step.keeps = forward  # type: ignore[attr-defined]  # The graph does not own the weights.
    return step


def training(model: Any, loss_of: Callable[[], torch.Tensor]) -> Step:
    trained = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=LEARNING_RATE, fused=True)

    def step() -> torch.Tensor:
        with torch.autocast("cuda", dtype=BF16):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def language_training(model: Any, sequences: int, length: int) -> Step:
    def loss() -> torch.Tensor:
        tokens, labels = torch.randint(
            model.config.vocab_size, (2, sequences, length), device="cuda"
        )
        return model(input_ids=tokens, labels=labels).loss

    return training(model, loss)


def llm() -> Step:
    return language_training(llama(4), 4, 2048)


def lora() -> Step:
    config = peft.LoraConfig(r=16, target_modules="all-linear")
    return language_training(peft.get_peft_model(llama(4), config), 4, 2048)


def compiled() -> Step:
    model = llama(4)
    for layer in model.model.layers:
        layer.compile()
    model.config.use_cache = False
    return language_training(model, 4, 2048)


def t5() -> Step:
    config = transformers.T5Config(decoder_start_token_id=0)
    return language_training(transformers.T5ForConditionalGeneration(config), 64, 512)


def gpt2() -> Step:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    return language_training(model, 24, 1024)


def resnet() -> Step:
    model = torchvision.models.resnet50().to(memory_format=torch.channels_last)
    images = torch.randn(256, 3, 224, 224).to(memory_format=torch.channels_last)
    labels = partial(torch.randint, 1000, (256,), device="cuda")
    return training(model, lambda: functional.cross_entropy(model(images), labels()))


def scaled_mm() -> Step:
    x, w = (torch.randn(8192, 4096).to(torch.float8_e4m3fn) for _ in range(2))
    rows, columns = torch.rand(8192, 1) + 0.5, torch.rand(1, 8192) + 0.5
    return lambda: torch._scaled_mm(x, w.T, rows, columns, out_dtype=BF16)


def addmm() -> Step:
    x, dy = (torch.randn(8192, 5120, dtype=BF16) for _ in range(2))
    gradient = torch.zeros(5120, 5120, dtype=BF16)
    # The decay keeps the sum from growing with the number of calls.
    return lambda: gradient.addmm_(dy.T, x, beta=0.5)


STEPS: dict[str, Callable[[], Step]] = {
    "decode-1": partial(decode, 1),
    "decode-32": partial(decode, 32),
    **{each.__name__: each for each in (llm, lora, compiled, t5, resnet, scaled_mm, addmm, gpt2)},
}


def run(step: Step, count: int) -> dict[str, float]:
    # After a pause the first step allocates its memory again, and the clocks have to rise.
    step()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        result = step()
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / count
    return {"ms": 1000 * seconds, "result": result.float().abs().mean().item()}


def kernels(step: Step, count: int) -> list[tuple[str, float, float]]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run(step, count - 1)
    # A dependent launch starts early and waits, so each kernel gets only the time by which it ends
    # after the one before it.
    launches: Counter[str] = Counter()
    microseconds: Counter[str] = Counter()
    on_gpu = [each for each in profile.events() if each.device_type.name == "CUDA"]
    last_end = 0
    for event in sorted(on_gpu, key=lambda each: each.time_range.end):
        launches[event.name] += 1
        microseconds[event.name] += event.time_range.end - max(last_end, event.time_range.start)
        last_end = event.time_range.end
    return [
        (name, launches[name] / count, us / count / 1000) for name, us in microseconds.most_common()
    ]


def main() -> None:
    step: Step = torch.cuda.synchronize
    count = 0
    for line in sys.stdin:
        answer: object = torch.cuda.get_device_name()
        match line.split():
            case ["build", name]:
                del step
                gc.collect()
                torch.manual_seed(0)
                with torch.device("cuda"):
                    step = STEPS[name]()
            case ["time", given]:
                count = int(given)
                answer = run(step, count)
            case ["kernels"]:
                answer = kernels(step, min(count, 20))
        # This leaves the GPU's memory to the process that is timed next.
        torch.cuda.empty_cache()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
