"""An OAuth 2 token endpoint on loopback, whose signed tokens a broker checks against its keys."""

import base64
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from selector.local.ports import HOST

AUDIENCE = "kafka"


def _encoded(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


class Issuer(ThreadingHTTPServer):
    def __init__(self, client, secret):
        super().__init__((HOST, 0), _Handler)
        self.client, self.key = client, rsa.generate_private_key(65537, 2048)
        self.login = "Basic " + base64.b64encode(f"{client}:{secret}".encode()).decode()
        self.url = f"http://{HOST}:{self.server_port}/token"
        self.keys_url = f"http://{HOST}:{self.server_port}/keys"
        self.life_s, self.audience, self.issued = 3600, AUDIENCE, 0

    def grant(self):
        self.issued += 1
        now = int(time.time())
        claims = {"sub": self.client, "iss": self.url, "aud": self.audience, "iat": now}
        claims["exp"] = now + 1 + self.life_s
        signed = f"{_encoded({'alg': 'RS256', 'kid': '1'})}.{_encoded(claims)}"
        signature = self.key.sign(signed.encode(), padding.PKCS1v15(), SHA256())
        return {"access_token": f"{signed}.{_encoded(signature)}", "expires_in": self.life_s}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        modulus = self.server.key.public_key().public_numbers().n.to_bytes(256)
        self.answer(
            200, {"keys": [{"kty": "RSA", "kid": "1", "e": "AQAB", "n": _encoded(modulus)}]}
        )

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        known = self.headers["Authorization"] == self.server.login
        if known and form["grant_type"] == ["client_credentials"]:
            self.answer(200, self.server.grant())
        else:
            self.answer(401, {"error": "invalid_client"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def token_endpoint(client, secret):
    with Issuer(client, secret) as issuer:
        threading.Thread(target=issuer.serve_forever, args=(0.05,), daemon=True).start()
        yield issuer
        issuer.shutdown()
