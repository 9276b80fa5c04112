"""The Hugging Face models that the benchmarks download."""

MODELS = {
    "smollm2-360m": {
        "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
        "revision": "a10cc1512eabd3dde888204e902eca88bddb4951",
    },
    "granite-3.3-2b": {
        "model": "ibm-granite/granite-3.3-2b-instruct",
        "revision": "707f574c62054322f6b5b04b6d075f0a8f05e0f0",
    },
}
