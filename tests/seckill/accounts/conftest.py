import pytest


@pytest.fixture(autouse=True)
def fast_password_hasher(settings, db):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
