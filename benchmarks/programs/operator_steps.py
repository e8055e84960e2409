"""Adds the steps that followed_steps.py times to gpu_steps.py, and then acts as that does.

With the argument `anomaly` it turns on PyTorch's detect_anomaly. With `unverified`, under --ops,
attention is only scanned.
"""

import sys

import gpu_steps
import torch
import transformers


def gpt2() -> gpu_steps.Step:
    """Like examples/train_gpt2.py, it reads each loss, so the host cannot run ahead of the GPU."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=gpu_steps.LEARNING_RATE)
    tokens = torch.randint(model.config.vocab_size, (24, 1024))

    def step() -> torch.Tensor:
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().cpu()

    return step


def long_context() -> gpu_steps.Step:
    return gpu_steps.language_training(gpu_steps.llama(2), 1, 32768)


if __name__ == "__main__":
    torch.autograd.set_detect_anomaly("anomaly" in sys.argv)
    if "unverified" in sys.argv:
        checks = sys.modules["truegemm._ops.verifier"].CHECKS
        for name in [each for each in checks if "attention" in each]:
            del checks[name]
    gpu_steps.STEPS.update(gpt2=gpt2, long=long_context)
    gpu_steps.main()
