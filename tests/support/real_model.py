"""A real model behind a server that speaks all three APIs, such as llama.cpp.

CORREX_TEST_MODEL_URL is the server's root address, and CORREX_TEST_MODEL_NAME the model (default `smol`).
"""

import os
from dataclasses import dataclass

import pytest

from tests.support.model import kind_keys, provider_table
from tests.support.services import missing


@dataclass(frozen=True)
class RealModel:
    url: str
    name: str

    def config(self, name="local", kind="openai", **keys):
        table = kind_keys(kind) | {"base_url": f"{self.url}/v1", "model": self.name}
        return provider_table(name, table | {"context_tokens": 4096, "max_output_tokens": 96} | keys)


@pytest.fixture
def real_model():
    url = os.environ.get("CORREX_TEST_MODEL_URL")
    if not url:
        missing("CORREX_TEST_MODEL_URL does not name a model server")
    return RealModel(url.rstrip("/"), os.environ.get("CORREX_TEST_MODEL_NAME", "smol"))
