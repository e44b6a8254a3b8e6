"""The short hash in the names and labels of what we store. Changing it would replace every pod."""

import hashlib

import msgspec


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
