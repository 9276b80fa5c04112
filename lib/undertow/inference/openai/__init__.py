"""The `openai` backend, for any OpenAI-compatible endpoint. `dispatcher` is its entry point.

Only `client` imports the SDK. That import is slow, so `client` and `dispatcher` are imported only
when a request is about to be sent.
"""
