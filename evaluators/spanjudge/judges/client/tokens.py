"""Token counts without a tokenizer, since every model has its own."""


def estimate_tokens(text: str) -> int:
    """About four characters a token in English, and one in Chinese."""
    beyond_ascii = len(text.encode(errors="replace")) - len(text)
    return round(len(text) / 4 + beyond_ascii * 0.4)
