"""Trains a stock Hugging Face Llama of 4 layers on random tokens. See train_gpt2.py."""

from training import train
from transformers import LlamaConfig, LlamaForCausalLM

CONFIG = LlamaConfig(
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=4,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=32000,
)

if __name__ == "__main__":
    train(lambda: LlamaForCausalLM(CONFIG), sequences=4, length=2048, learning_rate=1e-5)
