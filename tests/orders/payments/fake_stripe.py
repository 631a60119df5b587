"""A fake Stripe API on loopback, with the routes that the shop calls through the real SDK."""

import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import stripe
from django.test import Client

SECRET_KEY, WEBHOOK_SECRET = "sk_test_fake", "whsec_fake"


class RequestRejected(Exception):
    pass


class FakeStripe(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sessions, self.refunds, self.disputes, self.responses = {}, [], [], {}
        self.down = self.rejects_refunds = self.drops_refund_responses = False
        self.refund_status, self.intent_status = "succeeded", "processing"

    def handle_request(self, method, path, form):
        match [method, *re.findall(r"[^/]+", path)[1:]]:
            case ["POST", "checkout", "sessions"]:
                return self.create_session(form)
            case ["GET", "checkout", "sessions"]:
                return build_list(self.sessions.values(), form["payment_intent"])
            case ["GET", "disputes"]:
                return build_list(self.disputes, form["payment_intent"])
            case ["GET", "checkout", "sessions", name]:
                return self.sessions[name]
            case ["POST", "checkout", "sessions", name, "expire"]:
                if self.sessions[name]["status"] != "open":
                    raise RequestRejected("Only an open session can be expired")
                self.sessions[name]["status"] = "expired"
                return self.sessions[name]
            case ["GET", "payment_intents", name]:
                return {"object": "payment_intent", "id": name, "status": self.intent_status}
            case ["GET", "refunds"]:
                return build_list(self.refunds, form["payment_intent"])
            case ["POST", "refunds"]:
                return self.create_refund(form["payment_intent"])

    def create_session(self, form):
        if not 30 * 60 <= int(form["expires_at"]) - time.time() <= 24 * 3600:
            raise RequestRejected("expires_at must be 30 minutes to 24 hours away")
        name, item = f"cs_{len(self.sessions)}", "line_items[0]"
        if form.get("managed_payments[enabled]") != "false":
            raise RequestRejected("Managed Payments requires a product tax code")
        items = [key.removesuffix("[quantity]") for key in form if key.endswith("[quantity]")]
        total = sum(
            int(form[f"{each}[price_data][unit_amount]"]) * int(form[f"{each}[quantity]"]) for each in items
        )
        if total < 50:
            raise RequestRejected("The total must be at least $0.50 USD")
        self.sessions[name] = {
            "object": "checkout.session",
            "id": name,
            "url": f"{self.url}/pay/{name}",
            "status": "open",
            "payment_status": "unpaid",
            "payment_intent": None,
            "client_reference_id": form["client_reference_id"],
            "success_url": form["success_url"],
            "currency": form[f"{item}[price_data][currency]"],
            "amount_total": total,
            "metadata": {each: form[f"{each}[price_data][product_data][name]"] for each in items},
        }
        return self.sessions[name]

    def create_refund(self, intent, amount=None):
        """Refund `amount`, by default the remainder of the charge. The dashboard does the same."""
        [charged] = [each["amount_total"] for each in build_list(self.sessions.values(), intent)["data"]]
        refunds = build_list(self.refunds, intent)["data"]
        remainder = charged - sum(each["amount"] for each in refunds if each["status"] != "failed")
        if self.rejects_refunds or not remainder:
            raise RequestRejected("The charge cannot be refunded")
        refund = {"object": "refund", "payment_intent": intent, "amount": amount or remainder}
        self.refunds.append(refund | {"status": self.refund_status})
        return self.refunds[-1]


def build_list(objects, intent):
    data = [each for each in objects if each["payment_intent"] == intent]
    return {"object": "list", "data": data, "has_more": False}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        form = dict(
            parse_qsl(url.query or self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
        )
        key = self.headers["Idempotency-Key"] or object()
        try:
            if server.down or self.headers["Authorization"] != f"Bearer {SECRET_KEY}":
                raise RequestRejected("Service unavailable")
            if key not in server.responses:
                server.responses[key] = server.handle_request(self.command, url.path, form)
            status, response = 200, server.responses[key]
        except RequestRejected as error:
            status, response = 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        if server.drops_refund_responses and (self.command, url.path) == ("POST", "/v1/refunds"):
            return
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


def complete_session(session, **changes):
    """Update `session` as Stripe does when the buyer pays."""
    paid = {"status": "complete", "payment_status": "paid", "payment_intent": f"pi_{session['id']}"}
    session.update(paid | changes)


def build_signed_event(subject, kind="checkout.session.completed", secret=WEBHOOK_SECRET, age=0):
    body = json.dumps({"object": "event", "type": kind, "data": {"object": subject}})
    return body, stripe.WebhookSignature.generate_signature_header(body, secret, int(time.time()) - age)


def post_webhook(*event, **options):
    body, signature = build_signed_event(*event, **options)
    client, headers = Client(enforce_csrf_checks=True), {"Stripe-Signature": signature}
    return client.post("/payments/stripe/webhook", body, "application/json", headers=headers).status_code
