"""Trains a stock Hugging Face GPT-2 on random tokens, and prints its step time and loss.

It knows nothing of truegemm. Compare:

    python examples/train_gpt2.py
    truegemm run --fast -- python examples/train_gpt2.py
"""

from training import train
from transformers import GPT2Config, GPT2LMHeadModel

if __name__ == "__main__":
    train(lambda: GPT2LMHeadModel(GPT2Config()), sequences=24, length=1024, learning_rate=1e-4)
