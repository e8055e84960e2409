"""Trains pretrained models on random batches, and prints a digest of each one's losses and weights.

python clean_steps.py STEPS f32|bf16|f16 MODEL...
"""

import hashlib
import sys
import time

import torch
import transformers


def tokens(length=48):
    return torch.randint(5, 1000, (2, length))


def padded():
    ids = tokens()
    return {
        "input_ids": ids,
        "attention_mask": (torch.arange(48) < torch.tensor([[48], [30]])).long(),
    }


def labelled():
    batch = padded()
    return batch | {"labels": batch["input_ids"].where(batch["attention_mask"] == 1, -100)}


MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", "CausalLM", labelled),
    "bert": ("google-bert/bert-base-uncased", "MaskedLM", labelled),
    "t5": ("google-t5/t5-small", "Seq2SeqLM", lambda: padded() | {"labels": tokens(16)}),
    "whisper": (
        "openai/whisper-tiny",
        "SpeechSeq2Seq",
        lambda: {"input_features": torch.randn(1, 80, 3000), "labels": tokens(16)[:1]},
    ),
    "resnet": (
        "microsoft/resnet-50",
        "ImageClassification",
        lambda: {"pixel_values": torch.randn(2, 3, 96, 96), "labels": tokens(1)[:, 0]},
    ),
}

# On a GPU these architectures start from random weights, so that no download is needed.
CONFIGS = {
    "distilgpt2": lambda: transformers.GPT2Config(n_layer=6),
    "bert": transformers.BertConfig,
    "t5": lambda: transformers.T5Config(decoder_start_token_id=0),
    "whisper": transformers.WhisperConfig,
    "resnet": lambda: transformers.ResNetConfig(num_labels=1000),
}

steps, precision, *names = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
dtype = {"f32": None, "bf16": torch.bfloat16, "f16": torch.float16}[precision]
for name in names:
    path, task, batch = MODELS[name]
    torch.manual_seed(0)
    models = getattr(transformers, f"AutoModelFor{task}")
    with torch.device(device):
        model = (
            models.from_pretrained(path) if device == "cpu" else models.from_config(CONFIGS[name]())
        )
    optimiser = torch.optim.SGD(model.train().parameters(), 1e-4)
    # The scale starts too high and keeps growing, so that many steps overflow.
    scaler = torch.amp.GradScaler(device, 2.0**20, growth_interval=10, enabled=precision == "f16")
    digest, start = hashlib.sha256(), time.monotonic()
    for _ in range(int(steps)):
        optimiser.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype is not None):
            loss = model(**{key: value.to(device) for key, value in batch().items()}).loss
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        digest.update(loss.item().hex().encode())
    print(f"{name}: {(time.monotonic() - start) / int(steps):.2f} s a step", file=sys.stderr)
    for weight in model.parameters():
        digest.update(weight.detach().cpu().numpy())
    print(name, digest.hexdigest()[:16])
