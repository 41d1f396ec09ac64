"""Fine-tunes a language model with Hugging Face's Trainer, on Python's language reference.

The argument is a model's name on the hub, or a folder.
"""

import os
import sys
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

LENGTH = 64

name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
arguments = TrainingArguments(
    output_dir="saves",
    max_steps=20,
    logging_steps=2,
    per_device_train_batch_size=2,
    learning_rate=2e-4,
    save_steps=10,
    use_cpu=not torch.cuda.is_available(),
    report_to="none",
)
text = " ".join(" ".join(topics.values()).split())[:40_000]
tokens = AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"]
pieces = [tokens[start : start + LENGTH] for start in range(0, len(tokens) - LENGTH, LENGTH)]
trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(name),
    arguments,
    train_dataset=[{"input_ids": piece, "labels": piece} for piece in pieces],
)
trainer.train(resume_from_checkpoint=os.environ.get("GLMCTL_RESUME_FROM"))
trainer.save_model()
if trainer.is_world_process_zero():
    print(f"fine-tuned on {arguments.world_size} ranks")
