"""Racy and correct purchase endpoints for `seckill verify`, with 10 units each and a limit of 1 per buyer.

`python tests/loadtest/example_shop.py` serves POST /{racy,correct}/{status,code}?user=ID on 127.0.0.1:8080.
"""

import json
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

UNITS = 10


class ExampleShop(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), PurchaseHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.orders = defaultdict(list)  # The user ids of the orders, by URL path.

    def wait_between_check_and_write(self):
        time.sleep(0.05)

    def handle_purchase(self, request):
        """Return the status and the body. /status rejects with HTTP 409; /code with HTTP 200 and a code."""
        url = urlsplit(request.path)
        orders, [user] = self.orders[url.path], parse_qs(url.query)["user"]
        with nullcontext() if url.path.startswith("/racy/") else self.lock:
            if accepted := len(orders) < UNITS and user not in orders:
                self.wait_between_check_and_write()
                orders.append(user)
        body = {"code": 0, "msg": "秒杀成功"} if accepted else {"code": 500100, "msg": "秒杀失败"}
        status = 200 if url.path.endswith("/code") else 201 if accepted else 409
        return status, json.dumps(body, ensure_ascii=False)


class PurchaseHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, body = self.server.handle_purchase(self)
        self.send_response(status)
        self.send_header("Content-Length", len(body.encode()))
        self.send_header("Set-Cookie", "session=1")
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    ExampleShop(8080).serve_forever()
