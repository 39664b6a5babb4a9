"""The tokenizers that the tests read. `scripts/test` runs this module to download them."""

import os
from pathlib import Path

# Taken before any test changes the environment.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardmill"
MODELS = {
    "gpt2": "openai-community/gpt2",
    "pythia": "EleutherAI/pythia-70m",
    "t5": "google-t5/t5-small",
    "bert": "google-bert/bert-base-uncased",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]


def folder(model):
    """Skips the test if the Hub did not give this tokenizer."""
    import pytest

    found = CACHE / "tokenizers" / model
    if not (found / "tokenizer.json").exists():
        pytest.skip(f"{MODELS[model]} is not downloaded; see docs/contributing.md")
    return found


def download(model):
    from huggingface_hub import hf_hub_download

    own = CACHE / "tokenizers" / model
    if (own / "tokenizer.json").exists():
        return
    # Not every model has every file. The tokenizer comes last, and marks the folder as whole.
    for name in reversed(FILES):
        try:
            hf_hub_download(MODELS[model], name, local_dir=own, token=False)
        except OSError as error:
            if name == "tokenizer.json":
                print(f"{MODELS[model]} cannot be downloaded, so its tests are skipped: {error}")


if __name__ == "__main__":
    for model in MODELS:
        download(model)
