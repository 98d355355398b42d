"""Greedy generation with transformers, a prompt at a time."""

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)


def _model_class(config):
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _load(source):
    config = transformers.AutoConfig.from_pretrained(source)
    return _model_class(config).from_pretrained(source, dtype=torch.float32)


@torch.no_grad()
def save_model(folder, family, settings):
    """Every weight is random, so that a norm or a bias that is dropped shows."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=330, **settings)
    model = _model_class(config).from_config(config)
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.2
    model.save_pretrained(folder)


@torch.no_grad()
def steps(source, prompts, count):
    """The logits at `count` greedy steps after each list of ids. No token ends a sequence."""
    model, results = _load(source), []
    model.generation_config.eos_token_id = None
    for ids in map(torch.tensor, prompts):
        found = model.generate(
            ids[None],
            attention_mask=torch.ones_like(ids[None]),
            max_new_tokens=count,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
        )
        results.append(torch.cat(found.logits).numpy())
    return results


@torch.no_grad()
def texts(source, prompts, count):
    """What each prompt adds to its text, or the reply to it where there is a chat template."""
    model, tokenizer = _load(source), transformers.AutoTokenizer.from_pretrained(source)
    results = []
    for prompt in prompts:
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(prompt, return_tensors="pt")
        [ids] = model.generate(**inputs, max_new_tokens=count, do_sample=False)
        new = ids if model.config.is_encoder_decoder else ids[inputs["input_ids"].shape[1] :]
        results.append(tokenizer.decode(new, skip_special_tokens=True))
    return results


def ids_of(source, text):
    return transformers.AutoTokenizer.from_pretrained(source)(text)["input_ids"]
