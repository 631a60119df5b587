import pytest
from django.db import OperationalError, connection
from django.test import Client
from pytest_django.asserts import assertContains


def fail_queries(error):
    def raise_error(*query):
        raise error

    return connection.execute_wrapper(raise_error)


@pytest.mark.parametrize("path", ["/", "/sales/pot/", "/orders/", "/accounts/email/", "/admin/"])
def test_database_outage_returns_503(client, buyer, path):
    with fail_queries(OperationalError("the database is unavailable")):
        response = client.get(path)
    assertContains(response, "The shop is busy", status_code=503)
    assert response["Retry-After"] == "2"
    assert "no-store" in response["Cache-Control"]


def test_unexpected_exception_returns_500(db):
    with fail_queries(ZeroDivisionError()):
        assertContains(
            Client(raise_request_exception=False).get("/"), "Something went wrong", status_code=500
        )


def test_os_error_returns_500_and_logs_traceback(db, caplog):
    with fail_queries(PermissionError("media")):
        assert Client(raise_request_exception=False).get("/").status_code == 500
    assert any(record.exc_info and record.exc_info[0] is PermissionError for record in caplog.records)
