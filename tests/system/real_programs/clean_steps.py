"""Trains pretrained models on random batches, and prints a digest of each one's losses and weights.

python clean_steps.py STEPS f32|bf16 MODEL...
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

steps, precision, *names = sys.argv[1:]
for name in names:
    path, task, batch = MODELS[name]
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(path).train()
    optimiser = torch.optim.SGD(model.parameters(), 1e-4)
    digest, start = hashlib.sha256(), time.monotonic()
    for _ in range(int(steps)):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**batch()).loss
        loss.backward()
        optimiser.step()
        digest.update(loss.item().hex().encode())
    print(f"{name}: {(time.monotonic() - start) / int(steps):.2f} s a step", file=sys.stderr)
    for weight in model.parameters():
        digest.update(weight.detach().numpy())
    print(name, digest.hexdigest()[:16])
