from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(NAME)
prompt = tokenizer("A matrix multiply is", return_tensors="pt")
model = AutoModelForCausalLM.from_pretrained(NAME)
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=20, do_sample=False)[0]))
