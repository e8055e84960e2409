"""Trains a stock Hugging Face GPT-2 on random tokens, and prints its step time and loss.

It knows nothing of truegemm. Compare:

    python examples/train_gpt2.py
    truegemm run --fast -- python examples/train_gpt2.py
"""

import argparse
import json
import statistics
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

WARM_UP_STEPS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description="Train GPT-2 on random tokens.")
    parser.add_argument("--steps", type=int, default=20, help="timed steps")
    parser.add_argument("--batch", type=int, default=24, help="sequences of 1024 tokens")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args()

    torch.manual_seed(0)
    config = GPT2Config()
    with torch.device("cuda"):
        model = GPT2LMHeadModel(config).train()
        tokens = torch.randint(config.vocab_size, (args.batch, config.n_positions))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    seconds: list[float] = []
    losses: list[float] = []
    for _ in range(WARM_UP_STEPS + args.steps):
        start = time.perf_counter()
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # Waits for the whole step.
        seconds.append(time.perf_counter() - start)

    step_ms = 1000 * statistics.median(seconds[WARM_UP_STEPS:])
    gpu = torch.cuda.get_device_name()
    if args.json:
        print(json.dumps({"gpu": gpu, "step_ms": step_ms, "losses": losses}))
    else:
        print(f"{gpu}: {step_ms:.1f} ms a step, loss {losses[0]:.4f} -> {losses[-1]:.4f}")


if __name__ == "__main__":
    main()
