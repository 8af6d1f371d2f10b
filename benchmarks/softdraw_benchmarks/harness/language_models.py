"""A language model's output layer as a workload, with its real hidden states as queries."""

import re
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._registry.discovery import import_extra
from softdraw_benchmarks.synthetic import N_QUERIES
from softdraw_benchmarks.workload import Workload


class _Model(NamedTuple):
    hub_name: str
    loader: str
    masked: bool


MODELS = {
    "gpt2": _Model("openai-community/gpt2", "AutoModelForCausalLM", masked=False),
    "xlmr": _Model("FacebookAI/xlm-roberta-base", "AutoModelForMaskedLM", masked=True),
}
_EXTRA = "bench-models"


def output_layer(kind: str, location: str | None, seed: int, n_queries: int = N_QUERIES) -> Workload:
    """Load a model from the hub, or from `location`, and have it predict one token in each of many sentences."""
    torch, transformers = (import_extra(name, _EXTRA, f"the workload {kind}") for name in ("torch", "transformers"))
    hub_name, loader, masked = MODELS[kind]
    name = location or hub_name
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # The other format of weights is a pickle.
        model = getattr(transformers, loader).from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name!r}: {' '.join(str(error).split())}") from None
    layer = model.float().eval().get_output_embeddings()
    states = []
    position = 0

    def keep_state(_: Any, inputs: tuple[Any, ...]) -> Any:
        states.append(inputs[0][0, position].numpy().copy())
        return inputs[0][:, :0]  # the logits are not needed, and would take most of the time

    layer.register_forward_pre_hook(keep_state)
    random = np.random.default_rng(seed)
    sentences = _sentences()
    with torch.no_grad():
        for number in progress(np.resize(random.permutation(len(sentences)), 2 * n_queries), "reading sentences"):
            tokens = list(tokenizer(sentences[number])["input_ids"])
            position = int(random.integers(2, len(tokens) - 2))
            if masked:
                tokens[position] = tokenizer.mask_token_id
            model(input_ids=torch.tensor([tokens if masked else tokens[: position + 1]]))
    queries = np.array(states)
    bias = None if layer.bias is None else layer.bias.detach().double().numpy()
    return Workload(layer.weight.detach().numpy(), queries[:n_queries], queries[n_queries:], bias)


def _sentences() -> list[str]:
    """Return plain English sentences from the language reference that comes with Python, so nothing is downloaded."""
    from pydoc_data import topics

    text = re.sub(r"\s+", " ", " ".join(topics.topics.values()))
    return sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]*(?:,? [A-Za-z]+){9,35}\.(?= )", text)))
